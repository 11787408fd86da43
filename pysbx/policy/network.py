"""Settle the network mode from the tiers' network settings."""

from collections.abc import Callable

from pysbx._errors import ProfileError
from pysbx.paths.typed import absolute
from pysbx.policy.builtin import Base
from pysbx.policy.model import ALL_SOCKETS, Network, NetworkMode
from pysbx.policy.options import Setting

_MODES_FOR: dict[str, tuple[NetworkMode, ...]] = {
    "allow_domains": ("proxy",),
    "deny_domains": ("proxy",),
    "allow_urls": ("proxy",),
    "secrets": ("proxy",),
    "allow_ports": ("loopback", "proxy"),
    "publish_ports": ("loopback", "proxy"),
}


class _NamedMode(str):
    """A mode that was asked for by name, so that `on_connect` may not imply another."""


def is_named(mode: NetworkMode) -> bool:
    return isinstance(mode, _NamedMode)


def settle_network(base: Base, tiers: list[list[Setting]], workspace: str) -> Network:
    chosen: Setting | None = None
    rules: list[Setting] = []
    for tier in tiers:
        for setting in tier:
            if setting.key == "network":
                chosen = setting
                # A later tier may close what an earlier one opened, but not shed its limits.
                if setting.value != "on":
                    rules = [rule for rule in rules if setting.value in _MODES_FOR[rule.key]]
        rules += [setting for setting in tier if setting.key in _MODES_FOR]

    mode: NetworkMode = chosen.value if chosen else _implied_mode(base, rules)
    for rule in rules:
        if mode not in _MODES_FOR[rule.key]:
            source = chosen.origin if chosen else "the profile"
            raise ProfileError(
                f"{rule.origin} contradicts the network mode {mode}, set by {source}.",
                fix=f"drop one of them, or pass --network {_MODES_FOR[rule.key][0]}",
            )
    sockets = [
        each.value if each.value == ALL_SOCKETS else absolute(each.value, workspace, each.origin)
        for tier in tiers
        for each in tier
        if each.key == "allow_sockets"
    ]
    opens_sockets = mode == base.network == "on" and base.sockets_follow_network
    if opens_sockets:
        sockets.append(ALL_SOCKETS)
    if chosen or opens_sockets:
        mode = _NamedMode(mode)  # type: ignore[assignment]
    return Network(
        mode,
        tuple(_checked(rule) for rule in rules if rule.key == "allow_domains"),
        tuple(_checked(rule) for rule in rules if rule.key == "deny_domains"),
        tuple(rule.value for rule in rules if rule.key == "allow_ports"),
        tuple(rule.value for rule in rules if rule.key == "publish_ports"),
        tuple(sockets),
        allow_urls=tuple(_checked(rule) for rule in rules if rule.key == "allow_urls"),
        secrets=_secrets([rule for rule in rules if rule.key == "secrets"], tiers),
    )


def with_approver(network: Network, on_connect: Callable[[str, int], object]) -> Network:
    """Return the network with the built-in proxy, which asks `on_connect` where no rule decides."""
    if not callable(on_connect):
        raise ProfileError(
            f"on_connect must be a function, not {type(on_connect).__name__}.",
            fix="pass one that takes a host and a port, and returns whether to connect",
        )
    if is_named(network.mode) and network.mode != "proxy":
        raise ProfileError(
            f"on_connect contradicts the network mode {network.mode}.",
            fix='drop one of them, or pass network="proxy"',
        )
    return network._replace(mode="proxy", on_connect=on_connect)


def _implied_mode(base: Base, rules: list[Setting]) -> NetworkMode:
    if any(_MODES_FOR[rule.key] == ("proxy",) for rule in rules):
        return "proxy"
    return "loopback" if rules and base.network == "off" else base.network


def _secrets(rules: list[Setting], tiers: list[list[Setting]]) -> tuple[str, ...]:
    secrets = tuple(dict.fromkeys(map(_checked, rules)))
    names = {secret.partition("@")[0] for secret in secrets}
    for setting in (each for tier in tiers for each in tier if each.key == "set_env"):
        if (name := setting.value[0]) in names:  # a profile is shown, and copied to other processes
            raise ProfileError(
                f"{setting.origin} gives a value to the secret {name}.",
                fix=f"put it into the environment of pysbx itself, as with `export {name}=...`",
            )
    return secrets


def _checked(rule: Setting) -> str:
    try:
        if rule.key.endswith("_domains"):
            from pysbx.policy.domains import check_pattern

            return check_pattern(rule.value, deny=rule.key == "deny_domains")
        from pysbx.policy.urls import check_secret, check_url_rule

        return check_secret(rule.value) if rule.key == "secrets" else check_url_rule(rule.value)
    except ProfileError as error:
        raise error._reworded(f"{rule.origin}: {error.cause}") from None
