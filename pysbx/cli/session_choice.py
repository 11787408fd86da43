"""Which session a command line asks for, and under which policy."""

import os
from collections.abc import Mapping

from pysbx.cli.parser import Arguments
from pysbx.policy.files import DEFAULT_VARIABLE
from pysbx.policy.load import POLICY_VARIABLES

SESSION_VARIABLE = b"PYSBX_SESSION"


def session_name(arguments: Arguments, variables: Mapping[bytes, bytes]) -> str | None:
    named: str | None = arguments.session
    return os.fsdecode(variables.get(SESSION_VARIABLE, b"")) or None if named is None else named


def gives_a_policy(arguments: Arguments, variables: Mapping[bytes, bytes]) -> bool:
    default = variables.get(DEFAULT_VARIABLE.encode(), b"").strip()
    return bool(arguments.profiles or arguments.settings or default)


def policy_key(arguments: Arguments, folder: str, variables: Mapping[bytes, bytes]) -> str:
    """Return all that a call's profile is made from, apart from the content of files."""
    read = sorted(each for each in variables.items() if each[0].startswith(POLICY_VARIABLES))
    return ascii((arguments.profiles, arguments.settings, arguments.workspace, folder, read))
