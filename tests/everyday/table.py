"""Rewrites the table of docs/security.md from the results of a whole run."""

import json

from everyday.catalogue import JOBS, RESULTS
from support.install import REPOSITORY

_PAGE = REPOSITORY / "docs/security.md"
_START, _END = "<!-- make everyday writes this table -->\n", "<!-- end of the table -->\n"
_COLUMNS = {
    "agent": "Default",
    "agent_abi6": "Default, ABI 6",
    "agent_at_home": "Default, tools in `~`",
    "container": "`-p container`",
    "codex": "Codex",
    "sandbox_runtime": "sandbox-runtime",
}


def _result(column, job):
    return json.loads((RESULTS / column / f"{job}.json").read_text())


def _hints_followed(job):
    result = _result("hints", job)
    flags = dict.fromkeys(f"`{option[0]}`" for option in result["options"])
    return (", ".join(flags) or "None needed") if result["passed"] else "**Not fixed**"


def _table():
    rows = [["Job", *_COLUMNS.values(), "Hints that fix it under `workspace`"], ["---"] * 8]
    for name, job in JOBS.items():
        verdicts = ["yes" if _result(column, name)["passed"] else "**no**" for column in _COLUMNS]
        rows.append([job.title, *verdicts, _hints_followed(name)])
    totals = [sum(_result(each, name)["passed"] for name in JOBS) for each in (*_COLUMNS, "hints")]
    rows.append([f"**Passed, of {len(JOBS)}**", *(f"**{total}**" for total in totals)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    before, rest = _PAGE.read_text().split(_START)
    _, after = rest.split(_END)
    _PAGE.write_text(f"{before}{_START}\n{_table()}\n{_END}{after}")
