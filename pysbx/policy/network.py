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
        tuple(_domain(rule) for rule in rules if rule.key == "allow_domains"),
        tuple(_domain(rule) for rule in rules if rule.key == "deny_domains"),
        tuple(rule.value for rule in rules if rule.key == "allow_ports"),
        tuple(rule.value for rule in rules if rule.key == "publish_ports"),
        tuple(sockets),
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
    if any(rule.key.endswith("_domains") for rule in rules):
        return "proxy"
    return "loopback" if rules and base.network == "off" else base.network


def _domain(rule: Setting) -> str:
    from pysbx.policy.domains import check_pattern

    try:
        return check_pattern(rule.value, deny=rule.key == "deny_domains")
    except ProfileError as error:
        raise error._reworded(f"{rule.origin}: {error.cause}") from None
