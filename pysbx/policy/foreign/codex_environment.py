"""Codex's [shell_environment_policy]: which variables a command gets."""

from fnmatch import fnmatchcase

from pysbx.policy.foreign.translation import Translation, refuse_unknown_keys
from pysbx.policy.nodes import Node

_SECRET_NAMES = ("*KEY*", "*SECRET*", "*TOKEN*")
_CORE_NAMES = (
    *("PATH", "SHELL", "TMPDIR", "TEMP", "TMP", "HOME"),
    *("LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "USER"),
)


def read_environment(policy: Node, out: Translation) -> tuple[tuple[str, ...], ...]:
    """Add the options for a policy, and return the lists of patterns that a name must match."""
    refuse_unknown_keys(
        policy,
        *("inherit", "ignore_default_excludes", "exclude", "include_only", "filters", "set"),
        "experimental_use_profile",
    )
    excluded, included = (
        {_in_any_case(node.to(str)): node for node in policy[key].items()}
        for key in ("exclude", "include_only")
    )
    for pattern, node in policy["filters"].members().items():
        side = excluded if node.one_of("exclude", "include") == "exclude" else included
        side[_in_any_case(pattern)] = node
    if not (switch := policy["ignore_default_excludes"]).to(bool, True):
        excluded |= dict.fromkeys(map(_in_any_case, _SECRET_NAMES), switch)
    for pattern, node in excluded.items():
        out.add("unset_env", pattern, node)

    inherit = policy["inherit"]
    wanted = "all" if inherit.value is None else inherit.one_of("all", "core", "none")
    if wanted == "none":
        out.add("clear_env", True, inherit)
    for name, node in policy["set"].members().items():
        if not included or any(fnmatchcase(name, pattern) for pattern in included):
            out.add("set_env", f"{name}={node.to(str)}", node)
    return tuple(filter(None, (_CORE_NAMES * (wanted == "core"), tuple(included))))


def _in_any_case(pattern: str) -> str:
    """Spell Codex's pattern, which ignores case and knows only * and ?, for fnmatch."""
    return "".join(
        f"[{each.upper()}{each.lower()}]" if each.isalpha() or each == "[" else each
        for each in pattern
    )
