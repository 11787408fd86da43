"""Find out whether AppArmor is what stops a bwrap, and spell the commands that let it work."""

import os
import re
import shlex
import zlib
from contextlib import suppress

from pysbx._native.calls import memory_file, reap, spawn

_SYSTEM_PROFILE = "bwrap-userns-restrict"

INSTALL_SYSTEM_PROFILE = (
    "sudo apt-get install -y bubblewrap apparmor-profiles && "
    f"sudo cp /usr/share/apparmor/extra-profiles/{_SYSTEM_PROFILE} /etc/apparmor.d/ && "
    f"sudo apparmor_parser -r /etc/apparmor.d/{_SYSTEM_PROFILE}"
)


def profile_command(bwrap: str) -> str:
    """Return a shell command that installs and loads a profile which lets this bwrap work."""
    path = os.fsencode(os.path.realpath(bwrap))
    name = f"pysbx-{zlib.crc32(path):08x}"  # so that each install has its own
    # The path is a pattern to AppArmor, which takes any byte literally in this form.
    literal = re.sub(rb"[^\w/.-]", lambda byte: b"\\x%02x" % byte[0][0], path).decode()
    profile = f'abi <abi/4.0>, profile {name} "{literal}" flags=(unconfined) {{ userns, }}'
    file = f"/etc/apparmor.d/{name}"
    write = f"printf '%s\\n' {shlex.quote(profile)} | sudo tee {file}"
    return f"{write} && sudo apparmor_parser -r {file}"


def enforced_profile(bwrap: str) -> str | None:
    """Return the name of the profile that confines this bwrap when we start it, if one does."""
    output = memory_file()
    try:
        pid = spawn(bwrap, ["bwrap", "--version"], [output] * 3)
    except OSError:
        pid = None
    finally:
        os.close(output)
    label = ""
    with suppress(OSError):
        if pid:  # it keeps its label until it is reaped
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with open(f"/proc/{pid or 'self'}/attr/apparmor/current", errors="replace") as file:
            label = file.read().strip()
    if pid:
        reap(pid)
    name, _, mode = label.rpartition(" ")
    return name if mode in ("(enforce)", "(kill)", "(mixed)") else None
