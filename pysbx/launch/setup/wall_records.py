"""Stage two's instructions for Landlock and seccomp. csrc/stage_two/records.h defines them."""

from pysbx.plan.landlock import SCOPE_ABSTRACT_SOCKETS
from pysbx.plan.seccomp.choice import YAMA_WITH_CAPABILITY, yama_scope
from pysbx.plan.spec import LaunchSpec

Record = tuple[str | int, ...]

# libc asks these for the names of users and hosts, and goes on without them. To report that would
# give a denial to `id` and `ls -l`.
_NAME_SERVICES = (
    "/run/nscd/",
    "/run/samba/winbindd/",
    "/run/systemd/resolve/",
    "/run/systemd/userdb/",
    "/var/lib/sss/pipes/",
)


def wall_records(spec: LaunchSpec) -> list[Record]:
    if spec.filter is None:
        return [("unconfined",)]
    records: list[Record] = [("filter", spec.filter.hex())]
    if ruleset := spec.plan.ruleset:
        records.append(("landlock", ruleset.handled, ruleset.scoped))
        records += [("grant", path, rights) for path, rights in ruleset.grants]
        records += [("grant-fd", spec.descriptors.index(name), to) for name, to in spec.grants]
    if spec.filter_mode and spec.filter_mode.reads_callers:
        records += _connector_records(spec)
    if spec.plan.backend.has_guard:
        records += _guard_records(spec)
    if spec.reports_calls:
        records.append(("report-denials",))
    if spec.capabilities or not spec.view:  # otherwise bwrap has dropped them all
        records.append(("drop-capabilities",))
    return records


def _guard_records(spec: LaunchSpec) -> list[Record]:
    from pysbx.plan.container import changeable_places

    records: list[Record] = [("changeable", path) for path in changeable_places(spec.plan.files)]
    if spec.plan.has_loopback:
        records.append(("shared-loopback", spec.plan.network.key))
    return [("guard",), *records]


def _connector_records(spec: LaunchSpec) -> list[Record]:
    keeps_capability = "CAP_SYS_PTRACE" in spec.capabilities
    needs_capability = yama_scope() >= YAMA_WITH_CAPABILITY
    records: list[Record] = [("connector", int(keeps_capability), int(needs_capability))]
    if redirect := spec.plan.network.redirect:
        records.append(("redirect", redirect.port))
        records += [("redirect-loopback", port) for port in redirect.loopback_ports]
    if not (spec.filter_mode and spec.filter_mode.connector):
        return [*records, ("only-redirect",)]
    if not spec.filter_mode.refuse_unix:
        return [*records, ("any-socket",)]
    records += [("grant-socket", path) for path in spec.plan.connector_grants]
    records += [("quiet-sockets", folder) for folder in _NAME_SERVICES]
    scoped = spec.plan.ruleset.scoped if spec.plan.ruleset else 0
    if not (spec.plan.own_network or scoped & SCOPE_ABSTRACT_SOCKETS):
        records.append(("shared-abstract",))
    return records
