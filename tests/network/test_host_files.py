"""The host's /etc/hosts and ssh settings, which would mislead a program inside as they are."""

import os
import pwd

import pytest
from support.driver import SYSTEM_PYTHON

from pysbx.plan.network import host_files
from pysbx.plan.network.host_files import with_name_on_loopback

needs_root = pytest.mark.skipif(
    os.getuid() != 0, reason="the kernel lets only root map several ids"
)


def run_on_changed_host(sbx, replacements, *words):
    """`pysbx run WORDS` as the driver's user, with some of the host's paths replaced by root."""
    mounts = "".join(f"mount --bind {new} {old}; " for old, new in replacements.items())
    script = f'{mounts}exec setpriv --reuid {sbx.uid} --regid {sbx.gid} --clear-groups "$@"'
    apart = ("unshare", "--mount", "sh", "-ec", script, "sh")
    return sbx.host(*apart, sbx.install.pysbx, "run", *words, user=0, group=0)


@pytest.mark.parametrize(
    ("hosts", "inside"),
    [
        (b"127.0.0.1 localhost\n127.0.1.1 Box.example.org box\n", None),
        (b"::1 box.example.org\n192.0.2.7 boxer # box\n", None),
        (b"127.0.0.1 localhost", b"127.0.0.1 localhost\n127.0.0.1 box.example.org\n"),
        (
            b"192.0.2.7\tBOX.example.org alias # note\n2001:db8::7 box\n192.0.2.8 other\n",
            b"192.0.2.8 other\n127.0.0.1 BOX.example.org alias\n127.0.0.1 box\n",
        ),
    ],
)
def test_only_the_machines_own_name_moves_to_the_loopback(hosts, inside):
    assert with_name_on_loopback(hosts, b"box.example.org") == inside


@needs_root
@pytest.mark.parametrize("line", ["192.0.2.7 {name}", ""], ids=["on a LAN", "not listed"])
def test_a_server_can_bind_the_machines_name(sbx, tmp_path, line):
    hosts = tmp_path / "hosts"
    hosts.write_text(text := f"127.0.0.1 localhost\n{line.format(name=os.uname().nodename)}\n")
    program = "from socket import *; print(create_server((gethostname(), 0)).getsockname()[0])"
    words = ("--network", "loopback", "--", SYSTEM_PYTHON, "-ISc", program)
    done = run_on_changed_host(sbx, {"/etc/hosts": hosts}, *words)
    assert done.stdout == "127.0.0.1\n", done.stderr
    words = ("--network", "on", "--", "cat", "/etc/hosts")
    assert run_on_changed_host(sbx, {"/etc/hosts": hosts}, *words).stdout == text


@needs_root
@pytest.mark.parametrize("network", ["--network=off", "--network=on", "--allow-domain=example.org"])
def test_ssh_reads_roots_settings_and_the_users(user_sbx, tmp_path, network):
    system, passwd = tmp_path / "ssh", tmp_path / "passwd"
    (system / "ssh_config.d").mkdir(parents=True)
    (system / "ssh_config").write_text("Include /etc/ssh/ssh_config.d/*.conf\nHost *\n  Port 1")
    (system / "linked").write_text('Host site\n  Port 2222\n  include="nested one"\n')
    (system / "ssh_config.d/site.conf").symlink_to("../linked")
    (system / "nested one").write_text("HostName site.example.org\n")
    name = pwd.getpwuid(user_sbx.uid).pw_name
    passwd.write_text(f"{name}:x:{user_sbx.uid}:{user_sbx.gid}::{user_sbx.home}:/bin/sh\n")
    user_sbx.write(user_sbx.home / ".ssh/config", "Include managed\n")
    user_sbx.keeps_its_owner.add(str(user_sbx.write(user_sbx.home / ".ssh/managed", "User me\n")))
    replacements = {"/etc/ssh": system, "/etc/passwd": passwd}
    done = run_on_changed_host(user_sbx, replacements, network, "--", "ssh", "-TG", "site")
    assert done.stderr == ""
    assert {"port 2222", "hostname site.example.org", "user me"} <= set(done.stdout.splitlines())


@needs_root
def test_only_files_that_ssh_would_accept_outside_are_substituted(tmp_path, monkeypatch):
    monkeypatch.setattr(host_files, "SYSTEM_SSH_CONFIGS", (str(tmp_path / "main"),))
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "main").write_text("Include main ?.conf /dev/zero missing\nInclude 'open\n")
    for name in "abc":
        (tmp_path / f"{name}.conf").write_text("Include *.conf\n")
    (tmp_path / "b.conf").chmod(0o666)
    os.chown(tmp_path / "c.conf", 2, 2)
    os.mkfifo(tmp_path / "d.conf")
    assert host_files.ssh_files_of_root() == {}
    monkeypatch.setattr(os, "getuid", lambda: 1)
    assert host_files.ssh_files_of_root() == {str(tmp_path / "a.conf"): b"Include *.conf\n"}
