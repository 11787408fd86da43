"""ssh, scp and git reach a real sshd through the proxy, with no set-up."""

import contextlib
import os
import pwd
import subprocess

import pytest
from network.servers import Server

SSHD_SETTINGS = """
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
StrictModes no
UsePAM no
SetEnv HOME={folder}
Subsystem sftp internal-sftp
"""
LOG_IN = (
    "-i key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "
    "-o LogLevel=ERROR -o KexAlgorithms=curve25519-sha256"
)
EACH_CLIENT = f"""
    ssh {LOG_IN} -p $PORT $LOGIN echo ssh
    head -c 2000000 /dev/urandom > sent
    scp {LOG_IN} -P $PORT sent $LOGIN:$FOLDER/copy && cmp sent $FOLDER/copy && echo scp
    git -c core.sshCommand='ssh {LOG_IN}' ls-remote ssh://$LOGIN:$PORT$FOLDER/empty.git && echo git
"""


@pytest.fixture(scope="module")
def sshd(install):
    folder = install.folder / "sshd"
    folder.mkdir(exist_ok=True)
    script = "rm -f key; ssh-keygen -q -t ed25519 -N '' -f key; git init -q --bare empty.git"
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    (folder / "settings").write_text(SSHD_SETTINGS.format(folder=folder))
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)

    def handle(connection):
        connection.settimeout(None)
        command = ["/usr/sbin/sshd", "-i", "-e", "-f", folder / "settings"]
        subprocess.run(command, stdin=connection, stdout=connection, stderr=subprocess.DEVNULL)

    with contextlib.closing(Server(handle)) as server:
        server.folder = folder
        yield server


def log_in(sbx, sshd, script, host, *options):
    sbx.write("key", (sshd.folder / "key").read_bytes()).chmod(0o600)
    login = f"{pwd.getpwuid(os.getuid()).pw_name}@{host}"
    environ = {"LOGIN": login, "PORT": sshd.port, "FOLDER": sshd.folder}
    return sbx.sh(script, "--allow-domain", f"localhost:{sshd.port}", *options, env=environ)


def test_ssh_scp_and_git_reach_the_allowed_host_and_no_other(sbx, sshd):
    before = len(sshd.connections)
    refused = log_in(sbx, sshd, EACH_CLIENT, "other.localhost")
    assert (refused.stdout, len(sshd.connections)) == ("", before)
    assert "allow it with --allow-domain other.localhost" in refused.stderr
    done = log_in(sbx, sshd, EACH_CLIENT, "localhost")
    assert (done.stdout, done.stderr) == ("ssh\nscp\ngit\n", "")


def test_ssh_finds_the_proxy_under_the_minimal_profile(user_sbx, sshd):
    script = f"ssh {LOG_IN} -p $PORT $LOGIN echo ssh"
    done = log_in(user_sbx, sshd, script, "localhost", "-p", "minimal")
    assert (done.stdout, done.stderr) == ("ssh\n", "")
