"""Stage two's instructions for Landlock and seccomp. csrc/stage_two/records.h defines them."""

from pysbx.plan.spec import LaunchSpec

Record = tuple[str | int, ...]


def wall_records(spec: LaunchSpec) -> list[Record]:
    if spec.filter is None:
        return [("unconfined",)]
    records: list[Record] = [("filter", spec.filter.hex())]
    if ruleset := spec.plan.ruleset:
        records.append(("landlock", ruleset.handled, ruleset.scoped))
        records += [("grant", path, rights) for path, rights in ruleset.grants]
        records += [("grant-fd", spec.descriptors.index(name), to) for name, to in spec.grants]
    if spec.reports_calls:
        records.append(("report-denials",))
    if spec.capabilities or not spec.view:  # otherwise bwrap has dropped them all
        records.append(("drop-capabilities",))
    return records
