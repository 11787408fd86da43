"""`--rootfs` and `--fake-root`."""

import functools
import http.server
import os
import re
import shutil
import subprocess
import threading

import pytest
from files.probes import refusal, tree
from files.test_private_views import DRAFT, pytestmark  # noqa: F401


def add_programs(image, *names):
    """Copy programs of the host, with their libraries."""
    programs = [shutil.which(name, path="/usr/bin:/usr/sbin") for name in names]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
    for path in {*programs, *libraries}:
        (image / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, image / path[1:])


@pytest.fixture
def image(sbx):
    folder = sbx.root / "an image"
    add_programs(folder, "sh", "cat", "ls", "id", "chown", "touch")
    (folder / "bin").symlink_to("/usr/bin")
    sbx.write(folder / "etc/release", "image\n")
    sbx.options = ["--rootfs", folder]
    return folder


@pytest.mark.kernels
def test_the_image_is_the_root_and_stays_as_it_is(sbx, image):
    sbx.write(".env", "secret")
    before = tree(image)
    script = "pwd; cat /etc/release .env; echo new > /etc/release; touch made .git/x; ls /var /home"
    done = sbx.sh(script, "-d", ".env")
    assert done.stdout == "/workspace\nimage\n"
    assert (tree(image), tree(sbx.workspace)) == (before, [".env", "made"])
    assert "probably blocked read: /workspace/.env" in done.stderr
    assert sbx.sh("cat /etc/release").stdout == "image\n"


def test_a_draft_keeps_the_images_layer(sbx, image):
    sbx.sh("echo new > /etc/release; touch made", *DRAFT, check=True)
    assert sbx.sh("cat /etc/release; ls", *DRAFT).stdout == "new\nmade\n"
    assert ((image / "etc/release").read_text(), tree(sbx.workspace)) == ("image\n", [])


def test_its_symlinks_resolve_inside_it(sbx, image):
    sbx.write(sbx.outside / "secret", "secret")
    sbx.write(sbx.home / "data/file", "data\n")
    for name in ("workspace", "leak", "etc/resolv.conf", "etc/hosts", "dev", "proc"):
        (image / name).symlink_to(sbx.outside)
    options = ["--network", "loopback", "--mount", f"{sbx.home}/data:/leak/data:ro"]
    done = sbx.sh("cat /leak/data/file /leak/secret; touch /leak/a /workspace/b", *options)
    assert (done.stdout, tree(sbx.outside), tree(sbx.workspace)) == ("data\n", ["secret"], ["b"])


def test_grants_denies_and_explain_speak_of_both_trees(sbx, image):
    sbx.write(sbx.outside / "file", "granted\n")
    sbx.write(image / "etc/a.key", "secret")
    options = ["-r", sbx.outside, "-d", "/etc/release", "-d", "/etc/*.key"]
    done = sbx.sh(
        f"cat {sbx.outside}/file /etc/release /etc/a.key; touch {sbx.outside}/new", *options
    )
    assert (done.stdout, tree(sbx.outside)) == ("granted\n", ["file"])
    plan = sbx.explain(*sbx.options, *options, "/etc/release", "/workspace/.git", "/etc/new")
    assert [answer["access"] for answer in plan["paths"]] == ["deny", "read", "write"]


def test_a_fake_root_is_uid_0_and_has_no_privilege(sbx, image):
    script = "id -u; touch file; chown 5:5 file && ls -n file; cat /proc/self/status"
    done = sbx.sh(script, "--fake-root", check=True)
    uid, listing, *status = done.stdout.splitlines()
    assert (uid, listing.split()[2:4]) == ("0", ["0", "0"])
    assert "CapEff:\t0000000000000000" in status
    assert (sbx.workspace / "file").stat().st_uid == sbx.uid
    assert sbx.sh("chown 5:5 file").returncode == 1


def test_a_missing_image_is_named(user_sbx):
    assert "is not a folder" in refusal(user_sbx, "--rootfs", "missing")


def test_a_package_from_a_mirror_installs_for_an_ordinary_user(user_sbx, tmp_path):
    """The root is made of the host's apt and dpkg, or is the one that PYSBX_TEST_IMAGE names."""
    sbx, image = user_sbx, user_sbx.root / "image"
    if bootstrapped := os.environ.get("PYSBX_TEST_IMAGE"):
        subprocess.run(["cp", "-a", bootstrapped, image], check=True)
    else:
        tools = "sh rm tar diff cat chown dpkg dpkg-deb dpkg-split apt-get start-stop-daemon"
        add_programs(
            image, *tools.split(), "/usr/lib/apt/methods/http", "/usr/lib/apt/methods/store"
        )
        (image / "bin").symlink_to("usr/bin")
        shutil.copy("/usr/bin/true", image / "usr/sbin/ldconfig")
        shutil.copytree("/usr/share/dpkg", image / "usr/share/dpkg")
        for folder in (
            "etc/apt",
            "var/lib/apt/lists",
            "var/cache/apt/archives",
            "var/log/apt",
            "tmp",
        ):
            (image / folder).mkdir(parents=True)
        sbx.write(image / "var/lib/dpkg/status")
        sbx.write(image / "etc/passwd", "root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/:\n")
        sbx.write(image / "etc/group", "root:x:0:\n")
    control = (
        "Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\n"
    )
    sbx.write(tmp_path / "package/DEBIAN/control", control)
    sbx.write(tmp_path / "package/DEBIAN/postinst", "#!/bin/sh\nchown 7:7 /opt/hello\n").chmod(
        0o755
    )
    sbx.write(tmp_path / "package/opt/hello", "installed")
    build = "dpkg-deb -b package hello.deb && dpkg-scanpackages . > Packages"
    subprocess.run(build, shell=True, cwd=tmp_path, check=True, capture_output=True)

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.01]).start()
        try:
            port = mirror.server_port
            sbx.write(
                image / "etc/apt/sources.list", f"deb [trusted=yes] http://127.0.0.1:{port} ./"
            )
            before = tree(image)
            options = ["--rootfs", image, "--fake-root", "--allow-port", port, *DRAFT]
            sbx.sh("apt-get update && apt-get install -y hello", *options, check=True)
        finally:
            mirror.shutdown()
    assert sbx.sh("cat /opt/hello", *options).stdout == "installed"
    assert tree(image) == before
