"""How real tools word a refused path or a failed lookup. Each line is in a form that one prints."""

import time

import pytest

from pysbx.plan.backends import BWRAP, LANDLOCK
from pysbx.plan.build import plan_launch
from pysbx.plan.host import current_host
from pysbx.policy.load import load_profile
from pysbx.report.complaints import complaints_in
from pysbx.report.service_denials import infer_service_denials

RO = "Read-only file system"
FOLDERS = [
    f"failed to create directory `/a/b c`: {RO} (os error 30)",
    f"error: failed to create directory `/a/b c`\n\nCaused by:\n  {RO} (os error 30)",
    f"go: could not create module cache: mkdir /a/b c: {RO.lower()}",
    f"Error: EROFS: {RO.lower()}, mkdir '/a/b c'",
    "npm error enoent ENOENT: no such file or directory, mkdir '/a/b c'",
    "[ERROR] Could not create local repository at /a/b c -> [Help 1]",
    f"  File \"<frozen os>\", line 225, in makedirs\nOSError: [Errno 30] {RO}: '/a/b c'",
    f"-e:1:in `mkdir': {RO} @ dir_s_mkdir - /a/b c (Errno::EROFS)",
    f"mkdir /a/b c: {RO} at -e line 1.",
    f"ccache: error: Failed to create directory /a/b c: {RO}",
]
FILES = [
    f"error: failed to open: /a/b c\n\nCaused by:\n  {RO} (os error 30)",
    f'error: {RO} (os error 30) at path "/a/b c"',
    f"error: could not write output to /a/b c: {RO}",
    f"open /a/b c: {RO.lower()}",
    f"rename /tmp/x /a/b c: {RO.lower()}",
    f'Exception in thread "main" java.io.FileNotFoundException: /a/b c ({RO})',
    f"java.nio.file.FileSystemException: /a/b c: {RO}",
    f"java.nio.file.FileSystemException: /tmp/x -> /a/b c: {RO}",
    'Exception in thread "main" java.nio.file.AccessDeniedException: /a/b c',
    "virtualenv: error: argument dest: the destination . is not write-able at /a/b c",
    f"/a/b c: {RO}",
]


@pytest.mark.parametrize("text", FOLDERS + FILES)
def test_the_path_is_found(text):
    readings = complaints_in(text)[-1]
    [found] = [each for each in readings if each.name.startswith("/")][:1]
    assert (found.name, found.makes_folder) == ("/a/b c", text in FOLDERS)
    assert found.writing or found.symptom == "forbidden"


@pytest.mark.parametrize(
    "text",
    [
        "could not create a thumbnail from /usr/share/a.png",
        f'  File "/usr/lib/a.py", line 1, in f\nOSError: [Errno 30] {RO}',
    ],
)
def test_a_path_that_is_only_mentioned_is_not(text):
    assert not any(complaints_in(text))


def lookups(text, *options, backend=BWRAP):
    plan = plan_launch(load_profile("read-only", None, options), current_host(), backend)
    return [(each.target, each.hint) for each in infer_service_denials(plan, text)]


@pytest.mark.parametrize(
    "text",
    [
        "curl: (6) Could not resolve host: a.example.org",
        "ssh: Could not resolve hostname a.example.org: Temporary failure in name resolution",
        "npm error request failed, reason: getaddrinfo EAI_AGAIN a.example.org",
        "dial tcp: lookup a.example.org on 127.0.0.1:53: read: connection refused",
        "java.net.UnknownHostException: a.example.org: Temporary failure in name resolution",
        "HTTPSConnectionPool(host='a.example.org', port=443): Temporary failure in name resolution",
        "error: Failed to fetch: `https://me:secret@a.example.org/b/`\n  Caused by: dns error",
    ],
)
def test_a_failed_lookup_names_the_host(text):
    host = "a.example.org"
    assert lookups(text) == [(host, f"--allow-domain {host}")]
    assert lookups(text, ("network", "off")) == [(host, f"--network proxy --allow-domain {host}")]
    assert lookups(text, ("network", "on")) == lookups(text, backend=LANDLOCK) == []


@pytest.mark.parametrize("name", ["service.internal", "192.0.2.1", "localhost", "$(id).org"])
def test_no_local_name_or_address_is_offered(name):
    [(_, hint)] = lookups(f"curl: (6) Could not resolve host: {name}")
    assert hint is None


def test_hostile_output_is_read_quickly():
    pieces = ("cannot create /", "'", "`", "fetch ", "a.", "https://", f" {RO} ", "chown ")
    started = time.process_time()
    for piece in pieces:
        for text in ((piece * 2**16)[: 2**16], ((piece * 999)[:990] + "\n") * 64):
            complaints_in(text)
            lookups(f"dns error {text}")
    assert time.process_time() - started < 10
