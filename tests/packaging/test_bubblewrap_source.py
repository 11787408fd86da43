"""Each route to bubblewrap's tarball, against stand-in content and loopback servers."""

import hashlib

import pytest
from setuptools.errors import FileError

from buildtools.bubblewrap_source import obtain_tarball
from buildtools.upstream import Upstream

GENUINE = b"the recorded release"
TAMPERED = b"the recorded releasE"


@pytest.fixture
def upstream(tmp_path, monkeypatch, server, apt_etc):
    (tmp_path / "vendor").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYSBX_BWRAP_TARBALL", raising=False)
    monkeypatch.delenv("PYSBX_REQUIRE_BUNDLE", raising=False)
    digest = hashlib.sha256(GENUINE).hexdigest()
    return Upstream("1.2.3", digest, len(GENUINE), f"{server.url}/release.tar.xz")


def publish_source_package(server, content, version):
    name = f"bubblewrap_{version}.orig.tar.xz"
    (server.folder / name).write_bytes(content)
    with open(server.folder / "Sources", "a") as index:
        index.write(
            f"Package: bubblewrap\nBinary: bubblewrap\nVersion: {version}-1\nDirectory: .\n"
            f"Checksums-Sha256:\n {hashlib.sha256(content).hexdigest()} {len(content)} {name}\n\n"
        )


@pytest.fixture
def offer(upstream, server, apt_etc, tmp_path, monkeypatch):
    def offer(route, content, version=upstream.version):
        if route == "vendor":
            upstream.tarball.write_bytes(content)
        elif route == "variable":
            (tmp_path / "named").write_bytes(content)
            monkeypatch.setenv("PYSBX_BWRAP_TARBALL", str(tmp_path / "named"))
        elif route == "apt":
            publish_source_package(server, content, version)
            (apt_etc / "sources.list").write_text(f"deb [trusted=yes] {server.url}/ ./\n")
        else:
            (server.folder / "release.tar.xz").write_bytes(content)

    return offer


ROUTES = ["vendor", "variable", "apt", "release"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_is_taken_before_all_later_ones(upstream, offer, route):
    offer(route, GENUINE)
    for later in ROUTES[ROUTES.index(route) + 1 :]:
        offer(later, TAMPERED)

    assert obtain_tarball(upstream) == upstream.tarball
    assert upstream.tarball.read_bytes() == GENUINE


@pytest.mark.parametrize("route", ROUTES)
def test_a_mismatch_is_fatal_even_if_a_later_route_would_match(upstream, offer, route):
    offer(route, TAMPERED)
    for later in ROUTES[ROUTES.index(route) + 1 :]:
        offer(later, GENUINE)

    with pytest.raises(
        FileError, match=f"{hashlib.sha256(TAMPERED).hexdigest()}.*{upstream.sha256}"
    ):
        obtain_tarball(upstream)
    assert upstream.tarball.exists() == (route == "vendor")


def test_a_release_with_bytes_appended_is_a_mismatch(upstream, offer):
    offer("release", GENUINE + b"more")
    with pytest.raises(FileError, match="is not the recorded bubblewrap"):
        obtain_tarball(upstream)


def test_a_second_build_asks_for_nothing(upstream, offer, server):
    offer("release", GENUINE)
    obtain_tarball(upstream)
    obtain_tarball(upstream)
    assert server.requested == ["/release.tar.xz"]


def test_a_named_file_that_is_missing_is_fatal(upstream, offer, monkeypatch):
    offer("release", GENUINE)
    monkeypatch.setenv("PYSBX_BWRAP_TARBALL", "misspelt.tar.xz")
    with pytest.raises(FileError, match=r"PYSBX_BWRAP_TARBALL \(misspelt.tar.xz\): No such file"):
        obtain_tarball(upstream)


def test_apt_sources_in_deb822_format_are_used(upstream, server, apt_etc):
    publish_source_package(server, GENUINE, upstream.version)
    entry = f"Types: deb\nURIs: {server.url}/\nSuites: ./\nTrusted: yes\n"
    (apt_etc / "sources.list.d/mirror.sources").write_text(entry)
    assert obtain_tarball(upstream).read_bytes() == GENUINE


def test_apt_gives_the_recorded_version_when_it_has_a_newer_one_too(upstream, offer):
    offer("apt", GENUINE)
    offer("apt", TAMPERED, version="1.2.30")
    assert obtain_tarball(upstream).read_bytes() == GENUINE


def test_a_mirror_with_only_another_version_is_passed_over(upstream, offer):
    offer("apt", TAMPERED, version="1.0.0")
    offer("release", GENUINE)
    assert obtain_tarball(upstream).read_bytes() == GENUINE


def test_one_broken_repository_does_not_hide_the_others(upstream, offer, server, apt_etc):
    offer("apt", GENUINE)
    (apt_etc / "sources.list.d/gone.list").write_text(f"deb {server.url}/gone/ ./\n")
    assert obtain_tarball(upstream).read_bytes() == GENUINE


@pytest.mark.parametrize("hook", ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"])
def test_the_hosts_apt_hooks_do_not_run(upstream, offer, apt_etc, tmp_path, hook):
    offer("apt", GENUINE)
    (apt_etc / "apt.conf.d/hook").write_text(f'APT::Update::{hook} {{"touch {tmp_path}/ran";}};\n')
    assert obtain_tarball(upstream).read_bytes() == GENUINE
    assert not (tmp_path / "ran").exists()


def test_a_host_without_apt_uses_the_release(upstream, offer, monkeypatch, tmp_path):
    offer("apt", TAMPERED)
    offer("release", GENUINE)
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    assert obtain_tarball(upstream).read_bytes() == GENUINE


def test_no_source_is_a_warning_that_names_each_failure_and_the_fix(upstream, caplog):
    assert obtain_tarball(upstream) is None
    for part in ("apt mirror", "404", "PYSBX_BWRAP_TARBALL", "will need a system bwrap"):
        assert part in caplog.text


def test_no_source_is_fatal_when_the_bundle_is_required(upstream, monkeypatch):
    monkeypatch.setenv("PYSBX_REQUIRE_BUNDLE", "1")
    with pytest.raises(FileError, match="PYSBX_REQUIRE_BUNDLE=1 forbids"):
        obtain_tarball(upstream)
