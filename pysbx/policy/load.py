"""Apply the tiers in order: a built-in profile, the `extends` chain, then the options."""

import os
from collections.abc import Iterable
from typing import Any

from pysbx._errors import ProfileError
from pysbx.paths.resolve import Resolved, is_within, resolve
from pysbx.paths.typed import from_current_folder
from pysbx.policy.builtin import Base
from pysbx.policy.file_rules import FILE_KEYS, rules_for
from pysbx.policy.files import Chain, profile_folder, read_chain, read_default_chain
from pysbx.policy.host_services import with_gpus, with_ssh_agent
from pysbx.policy.model import Environment, Glob, Limits, Profile, Rule
from pysbx.policy.network import settle_network
from pysbx.policy.options import Setting, check_settings
from pysbx.policy.private_view import environment_in_an_image, rules_beside_an_image, settle_view

PathLike = str | os.PathLike[str]
Options = Iterable[tuple[str, object]]

# How the names of the variables start that can change what a policy means. A session takes two
# calls with the same options for the same policy only if they agree in these.
POLICY_VARIABLES = (
    b"HOME",
    b"TMPDIR",
    b"XDG_",
    b"PYSBX_PROFILE",
    b"SSH_AUTH_SOCK",
    b"CLAUDE_CONFIG",
    b"CODEX_HOME",
    b"GEMINI_CLI_HOME",
)


def load_profile(name: PathLike, workspace: PathLike | None, options: Options = ()) -> Profile:
    """`name` is what --profile takes. `options` are keywords and values, in the caller's order."""
    found = _find_workspace(workspace)
    return _build(found, read_chain(os.fspath(name), found.path), options)


def load_default_profile(workspace: PathLike | None, options: Options = ()) -> Profile:
    """Load the profile of a command line without --profile, which PYSBX_PROFILE may name."""
    found = _find_workspace(workspace)
    return _build(found, read_default_chain(found.path), options)


def load_codex_profile(text: str, workspace: PathLike, options: Options = ()) -> Profile:
    from pysbx.policy.codex import codex_base

    found = _find_workspace(workspace)
    base = codex_base(text, found.path, "--permission-profile")
    return _build(found, Chain(base, [], []), options)


def _find_workspace(named: PathLike | None) -> Resolved:
    text = "." if named is None else os.fspath(named)
    if not text or "\0" in text:
        raise ProfileError(f"the workspace {text!r} is not a path.")
    path = from_current_folder(text, "--workspace")
    found = resolve(path)
    if found.kind != "folder":
        problem = {"missing": "does not exist", "unsearchable": "cannot be reached"}
        raise ProfileError(f"the workspace {path} {problem.get(found.kind, 'is not a folder')}.")
    return found


def _build(found: Resolved, chain: Chain, options: Options) -> Profile:
    tiers = [*map(_with_home_expanded, chain.tiers), check_settings(options)]
    settings = [setting for tier in tiers for setting in tier]
    if chain.programs:
        tiers.insert(0, _rules_for_programs(chain, settings))
    named = {setting.key: setting.value for setting in settings}
    last: dict[str, Any] = {**dict.fromkeys(chain.base.switches, True), **named}
    private_tmp = last.get("private_tmp", chain.base.private_tmp)
    view, base = settle_view(settings, found.path), chain.base
    if last.get("allow_ssh_agent"):
        base, tiers = with_ssh_agent(base, tiers)
    environment = _environment(tiers, last.get("clear_env", False))._replace(only=base.only_env)
    if view.rootfs:
        base = base._replace(rules=tuple(rules_beside_an_image(list(base.rules), found.path)))
        environment = environment_in_an_image(environment, last.get("fake_root", False))
    if last.get("gpu"):
        base = with_gpus(base)
    rules, globs = _file_rules(base, tiers, found.path, private_tmp)
    limits = Limits(*map(last.get, Limits._fields))
    if base.is_agent and not view.rootfs:
        # A folder on disk would escape these limits.
        is_fresh = "private_tmp" in named or view.ephemeral or limits.tmp_size or limits.max_memory
        view = view._replace(lasting_home=True, lasting_tmp=base.is_container or not is_fresh)
    return Profile(
        workspace=found.path,
        trusted_links=_trusted_links(found),
        full_disk=chain.base.full_disk,
        rules=tuple(rules),
        globs=tuple(globs),
        glob_depth=last.get("glob_depth", chain.base.glob_depth),
        protect_metadata=last.get("protect_metadata", not base.is_container),
        private_tmp=private_tmp,
        protected=base.protected,
        control_files=(profile_folder(), *chain.files),
        network=settle_network(chain.base, tiers, found.path),
        allow_ptrace=last.get("allow_ptrace", False),
        environment=environment,
        limits=limits,
        backend=last.get("backend", "landlock" if base.is_container else "bwrap"),
        bwrap=last.get("bwrap", "auto"),
        notes=base.notes,
        fake_root=last.get("fake_root", False),
        view=view,
        git_write=last.get("git_write", False),
        checkpoint=last.get("checkpoint", False),
        hide_secrets=last.get("hide_secrets", False),
        is_agent=base.is_agent,
        is_container=base.is_container,
        programs=chain.programs,
        optional=frozenset(last.keys() - named.keys()),
    )


def _rules_for_programs(chain: Chain, settings: list[Setting]) -> list[Setting]:
    from pysbx.policy.services import rules_for_services

    if not chain.base.is_agent or any(setting.key == "rootfs" for setting in settings):
        raise ProfileError(
            f"{chain.programs[0].name} needs the private home of the agent profile.",
            fix="let the profile extend agent, and drop --rootfs",
        )
    return [rule for each in chain.programs for rule in rules_for_services(each, settings)]


def _file_rules(
    base: Base, tiers: list[list[Setting]], workspace: str, private_tmp: bool
) -> tuple[list[Rule], list[Glob]]:
    rules, globs = list(base.rules), list(base.globs)
    private_from = 0
    for tier in tiers:
        if any(setting.key == "private_tmp" for setting in tier):
            private_from = len(rules)
        for key, value, origin in tier:
            if key in FILE_KEYS:
                literals, patterns = rules_for(key, value, workspace, origin)
                rules += literals
                globs += patterns
    if private_tmp:
        if private_from and workspace == "/tmp":
            raise ProfileError(
                "--private-tmp would hide the workspace, /tmp.", fix="use a folder below it"
            )
        rules.insert(private_from, Rule("/tmp", "private", "--private-tmp"))
        rules = [*filter(_survives_private_tmp, rules)]
        rules[:0] = _workspace_in_tmp(rules, workspace)
    return rules, globs


def _survives_private_tmp(rule: Rule) -> bool:
    is_grant = rule.temporary and rule.access != "deny"
    return not (is_grant and is_within(os.path.realpath(rule.path), "/tmp"))


def _workspace_in_tmp(rules: list[Rule], workspace: str) -> list[Rule]:
    """A workspace that only a rule for / or /tmp shows must not vanish under a private /tmp."""
    if not workspace.startswith("/tmp/"):
        return []
    real = [rule._replace(path=os.path.realpath(rule.path)) for rule in rules]
    above = [rule for rule in real if rule.access != "private" and is_within(workspace, rule.path)]
    above.sort(key=lambda rule: (len(rule.path), rule.access == "deny"))
    if not above or above[-1].access == "deny" or above[-1].path not in ("/", "/tmp"):
        return []
    return [above[-1]._replace(path=workspace)]


def _trusted_links(workspace: Resolved) -> tuple[tuple[str, str], ...]:
    links = workspace.links
    home, shell_folder = os.path.expanduser("~"), os.environ.get("PWD", "")
    if home.startswith("/"):
        links += resolve(home).links
    if shell_folder.startswith("/") and os.path.realpath(shell_folder) == workspace.path:
        links += resolve(shell_folder).links
    return links


def _with_home_expanded(tier: list[Setting]) -> list[Setting]:
    """Expand `~` in a file's variables, as a shell would have on the command line."""

    def expanded(name: str, value: str) -> tuple[str, str]:
        parts = value.split(":") if name.endswith(("PATH", "DIRS")) else [value]
        return name, ":".join(
            os.path.expanduser(part) if part[:2] in ("~", "~/") else part for part in parts
        )

    return [
        each._replace(value=expanded(*each.value)) if each.key == "set_env" else each
        for each in tier
    ]


def _environment(tiers: list[list[Setting]], clear: bool) -> Environment:
    assigned: dict[str, str] = {}
    unset: list[str] = []
    for tier in tiers:
        for pattern in (setting.value for setting in tier if setting.key == "unset_env"):
            from fnmatch import fnmatchcase

            unset.append(pattern)
            assigned = {name: assigned[name] for name in assigned if not fnmatchcase(name, pattern)}
        assigned.update(setting.value for setting in tier if setting.key == "set_env")
    keep = [setting.value for tier in tiers for setting in tier if setting.key == "keep_env"]
    if keep:
        import fnmatch  # noqa: F401, since nothing can be imported once a command is on its way
    return Environment(tuple(assigned.items()), tuple(unset), clear, tuple(keep))
