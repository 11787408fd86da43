"""The host's settings files that would mislead a program inside, and what is shown in their place.

Every launch runs this, so it opens few files and imports nothing on the usual path.
"""

import os
import stat
from collections.abc import Callable, Iterator

HOSTS = "/etc/hosts"
RESOLVER = "/etc/resolv.conf"
SYSTEM_SSH_CONFIGS = ("/etc/ssh/ssh_config", "/usr/etc/ssh/ssh_config")

_MAX_HOSTS_BYTES = 2**24  # lists that block advertisers are long
_MAX_SSH_BYTES = 2**20
_MAX_SSH_FILES = 256
_MAX_SSH_SUBSTITUTES = 32

Substitutes = dict[str, bytes]  # by real path


def hosts_for_own_network() -> Substitutes:
    """Return an /etc/hosts in which this machine's name is the loopback, unless it is already."""
    found = _read(HOSTS, _MAX_HOSTS_BYTES)
    content = found and with_name_on_loopback(found[0], os.fsencode(os.uname().nodename))
    return {os.path.realpath(HOSTS): content} if content else {}


def with_name_on_loopback(hosts: bytes, own_name: bytes) -> bytes | None:
    """Return a hosts file that gives a machine only loopback addresses, or None if this one does.

    Servers bind the address of the machine's name, and the sandbox has no other address.
    """
    own_name = own_name.lower()
    short_name = own_name.partition(b".")[0]
    kept, moved, is_listed = [], [], False
    for line in hosts.splitlines():
        if short_name in line.lower() and (fields := line.partition(b"#")[0].split()):
            names = set(map(bytes.lower, fields[1:]))
            is_listed |= own_name in names
            is_loopback = fields[0].startswith(b"127.") or fields[0] == b"::1"
            if names & {own_name, short_name} and not is_loopback:
                moved.append(b" ".join(fields[1:]))
                continue
        kept.append(line)
    if not is_listed and len(own_name.split()) == 1:
        moved.append(own_name)
    # At the end, so that a reverse lookup of 127.0.0.1 still finds localhost first.
    return b"\n".join([*kept, *[b"127.0.0.1 " + names for names in moved], b""]) if moved else None


def for_the_proxys_names(hosts: bytes | None, is_allowed: Callable[[str], bool]) -> Substitutes:
    """Return the files that send lookups to the proxy. `hosts` is what /etc/hosts shows so far.

    The proxy reads the host's own /etc/hosts when it connects, so inside only the loopback's names
    stay there, and of those only the ones that no rule leads outside.
    """
    # Without a domain of its own, the resolver would try each refused name in the machine's too.
    substitutes = {os.path.realpath(RESOLVER): b"nameserver 127.0.0.1\nsearch .\n"}
    if not os.path.isfile(RESOLVER):
        substitutes.clear()  # a resolver's default is that address
    if hosts is None:
        hosts = (_read(HOSTS, _MAX_HOSTS_BYTES) or (b"",))[0]
    own_name = os.uname().nodename.lower()
    own = ("localhost", own_name, own_name.partition(".")[0])
    given, kept = [], []
    for line in hosts.lower().splitlines():
        address, *names = os.fsdecode(line.partition(b"#")[0]).split() or [""]
        given += names
        if address.startswith(("127.", "ff0", "fe00")) or address == "::1":
            names = [name for name in names if name in own or not is_allowed(name)]
            kept += [(address, names)] if names else []
    if given != [name for _, names in kept for name in names]:
        lines = (f"{address} {' '.join(names)}\n" for address, names in kept)
        substitutes[os.path.realpath(HOSTS)] = os.fsencode("".join(lines))
    return substitutes


def ssh_files_of_root() -> Substitutes:
    """Return root's files among those whose owner ssh checks, each with its own content.

    ssh accepts the user's files and root's. In a user namespace root's seem to be nobody's, and ssh
    would not start. A substitute belongs to the user.
    """
    if os.getuid() == 0:
        return {}
    system = next(filter(os.path.exists, SYSTEM_SSH_CONFIGS), SYSTEM_SSH_CONFIGS[0])
    starts = (system, os.path.expanduser("~/.ssh/config"))
    # Each with the folder that its relative includes start from. The list grows as it is read.
    files = [(path, os.path.dirname(path)) for path in starts]
    substitutes: Substitutes = {}
    for path, folder in files:
        if not (found := _read(path, _MAX_SSH_BYTES)):
            continue
        content, facts = found
        is_roots_alone = facts.st_uid == 0 and not facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        is_checked = (path, folder) != files[0]
        if is_roots_alone and is_checked and len(substitutes) < _MAX_SSH_SUBSTITUTES:
            substitutes[os.path.realpath(path)] = content
        for included in _includes(content, folder):
            if len(files) == _MAX_SSH_FILES:
                break
            if (included, folder) not in files:
                files.append((included, folder))
    return substitutes


def _includes(content: bytes, folder: str) -> Iterator[str]:
    lowered, end = content.lower() + b"\n", 0
    while (at := lowered.find(b"include", end)) >= 0:
        end = lowered.index(b"\n", at)
        before, after = content[content.rfind(b"\n", 0, at) + 1 : at], content[at:end]
        if before.strip() or b"\0" in after:
            continue
        for pattern in _words(os.fsdecode(after[len("include") :].lstrip(b" \t="))):
            yield from _matches(os.path.join(folder, os.path.expanduser(pattern)))


def _words(text: str) -> list[str]:
    if not any(mark in text for mark in "\"'\\#"):
        return text.split()
    import shlex

    try:
        return shlex.split(text, comments=True)
    except ValueError:
        return []  # ssh will say what is wrong with the line


def _matches(pattern: str) -> list[str]:
    """Return the files that a pattern names. A wildcard counts only in the last component."""
    folder, name = os.path.split(pattern)
    if not any(mark in name for mark in "*?["):
        return [pattern]
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    if name.startswith("*") and not any(mark in name[1:] for mark in "*?["):
        names = [each for each in names if each.endswith(name[1:])]
    else:
        import fnmatch

        names = fnmatch.filter(names, name)
    return [f"{folder}/{each}" for each in names]


def _read(path: str, limit: int) -> tuple[bytes, os.stat_result] | None:
    """Return a regular file's content and facts, or None if it is not one that can be had."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a device can have effects
            return None
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            facts = os.fstat(fd)
            if not stat.S_ISREG(facts.st_mode) or facts.st_size > limit:
                return None
            return os.read(fd, facts.st_size), facts
        finally:
            os.close(fd)
    except OSError:
        return None
