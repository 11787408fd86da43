"""Settle the options that give a command a view other than the host's."""

import os

from pysbx._errors import ProfileError
from pysbx.paths.resolve import is_within, resolve
from pysbx.paths.typed import absolute
from pysbx.policy.model import Bind, Environment, PrivateView, Rule
from pysbx.policy.options import Setting

IMAGE_WORKSPACE = "/workspace"
APT_CONFIG = "/dev/.apt.conf"  # the image has no say in the sandbox's own /dev
_IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KEYS = frozenset(("draft", "ephemeral", "overlays", "tmpfs", "mounts", "rootfs"))


def settle_view(settings: list[Setting], workspace: str) -> PrivateView:
    settings = [setting for setting in settings if setting.key in _KEYS]
    if not settings:
        return PrivateView()
    last = {setting.key: setting for setting in settings}

    def each(key: str) -> list[Setting]:
        return [setting for setting in settings if setting.key == key]

    rootfs = last.get("rootfs")
    view = PrivateView(
        last["draft"].value if "draft" in last else None,
        "ephemeral" in last and last["ephemeral"].value,
        tuple(dict.fromkeys(_folder(setting, workspace) for setting in each("overlays"))),
        tuple(dict.fromkeys(_target(one.value, workspace, one.origin) for one in each("tmpfs"))),
        tuple(_bind(setting, workspace) for setting in each("mounts")),
        _folder(rootfs, workspace) if rootfs else None,
    )
    _refuse_clashes(view, workspace)
    return view


def rules_beside_an_image(rules: list[Rule], workspace: str) -> list[Rule]:
    """Return a base profile's rules without its grants on the system, which the image replaces."""
    whole = [rule._replace(path=workspace) for rule in rules if rule.path == "/"]
    is_system = (rule.path == "/" or rule.temporary or rule.if_present for rule in rules)
    kept = (
        rule
        for rule, drop in zip(rules, is_system, strict=True)
        if not drop or rule.access == "deny"
    )
    return [*whole, *kept]


def environment_in_an_image(environment: Environment, fake_root: bool) -> Environment:
    """Replace the variables that name folders of the host, unless the caller has set them."""
    defaults = {"PATH": _IMAGE_PATH} | (
        {"HOME": "/root", "APT_CONFIG": APT_CONFIG} if fake_root else {}
    )
    return environment._replace(set=tuple((defaults | dict(environment.set)).items()))


def _folder(setting: Setting, workspace: str) -> str:
    place = resolve(absolute(setting.value, workspace, setting.origin))
    if place.kind == "file":
        raise ProfileError(
            f"{setting.origin}: {place.path} is a file, and only a folder can have a layer.",
            fix="name its folder, or show the file with --read",
        )
    if place.kind != "folder":
        raise ProfileError(
            f"{setting.origin}: {place.path} is not a folder.",
            fix="create it first, or use --tmpfs for one that starts empty",
        )
    if place.path in ("/", "/dev") or is_within(place.path, "/proc"):
        raise ProfileError(
            f"{setting.origin}: {place.path} cannot lie under a private layer.",
            fix="name the folders inside it, or unpack an image for --rootfs",
        )
    for link, _ in place.links:
        if is_within(link, workspace) and workspace != "/":
            raise ProfileError(
                f"{setting.origin}: {link} is a symlink that a command could have replaced.",
                fix=f"name its target instead: {place.path}",
            )
    return place.path


def _target(text: str, workspace: str, origin: str) -> str:
    path = "/" + os.path.normpath(absolute(text, workspace, origin)).lstrip("/")
    if path in ("/", "/dev", "/dev/pts") or is_within(path, "/proc"):
        raise ProfileError(
            f"{origin}: the sandbox has its own {path}.", fix="choose another path, or use --rootfs"
        )
    return path


def _bind(setting: Setting, workspace: str) -> Bind:
    source, target, read_only = setting.value
    origin = setting.origin
    return Bind(
        absolute(source, workspace, origin), _target(target, workspace, origin), read_only, origin
    )


def _refuse_clashes(view: PrivateView, workspace: str) -> None:
    targets = [*view.tmpfs, *(bind.target for bind in view.mounts)]
    seen = {IMAGE_WORKSPACE if view.rootfs else workspace, *view.overlays}
    for target in targets:
        if target in seen:
            raise ProfileError(
                f"two things would be shown at {target}.", fix="choose another path for one of them"
            )
        seen.add(target)
    for bind in view.mounts:
        if is_within(workspace, bind.target) and not view.rootfs:
            raise ProfileError(
                f"{bind.origin}: {bind.target} would hide the workspace.", fix="choose another path"
            )
    for path in view.overlays:
        if view.has_draft and is_within(path, workspace):
            raise ProfileError(
                f"--overlay {path} lies in the workspace, whose changes go to the draft.",
                fix="drop one of the two",
            )
