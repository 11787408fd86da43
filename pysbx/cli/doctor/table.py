"""Draw what `doctor` found."""

from rich.table import Table
from rich.text import Text

from pysbx.cli.doctor.findings import Findings, Verdict
from pysbx.cli.doctor.trials import Trial
from pysbx.cli.drawing import layer_line, new_console, plain

_AVAILABILITY = {
    True: ("available", "green"),
    False: ("unavailable", "red"),
    None: ("unknown", "yellow"),
}
_BUNDLE = {
    "verified": ("verified, SHA-256 {}", "green"),
    "mismatch": ("does not match the recorded SHA-256 {}", "red"),
    "unreadable": ("cannot be read", "red"),
    "absent": ("none: this build has no bundled bwrap, and needs one on PATH", "yellow"),
}
_OUTCOME_STYLES = {"blocked": "green", "open": "red", "untried": "yellow"}


def draw(findings: Findings) -> None:
    console = new_console()
    console.print(*_host_lines(findings), sep="\n", soft_wrap=True)
    if any(verdict.trials for verdict in findings.backends.values()):
        console.print()
        console.print(_trial_table(findings.backends))
    # The default backend comes last, so that its remedy is what stays on the screen.
    for name, verdict in reversed(findings.backends.items()):
        console.print()
        console.print(*_verdict_lines(name, verdict), sep="\n", soft_wrap=True)


def _host_lines(findings: Findings) -> list[Text]:
    abi, bwrap = findings.landlock_abi, findings.bwrap
    bundle, bundle_style = _BUNDLE[findings.bundle.state]
    if bwrap is None:
        chosen = plain("none is usable", "red")
    else:
        kind = "bundled" if bwrap.bundled else f"version {bwrap.version}, from PATH"
        chosen = plain(f"{bwrap.path} ({kind})")
    rows = [
        ("kernel", plain(f"{findings.kernel} {findings.machine}")),
        ("user namespaces", plain(*_AVAILABILITY[findings.user_namespaces])),
        ("seccomp", plain(*_AVAILABILITY[findings.seccomp])),
        ("Landlock", plain(f"ABI {abi}", "green") if abi else plain("unavailable", "yellow")),
        ("bundled bwrap", plain(bundle.format(findings.bundle.sha256), bundle_style)),
        ("bwrap in use", chosen),
        *(("", plain(reason, "dim")) for reason in findings.passed_over),
    ]
    return [plain(f"{label:17}", "bold") + value for label, value in rows]


def _trial_table(backends: dict[str, Verdict]) -> Table:
    tried = {
        backend: {trial.name: trial for trial in verdict.trials}
        for backend, verdict in backends.items()
        if verdict.trials
    }
    table = Table("trial", *tried, box=None, pad_edge=False)
    for name in dict.fromkeys(name for trials in tried.values() for name in trials):
        table.add_row(name, *(_cell(trials.get(name)) for trials in tried.values()))
    return table


def _cell(trial: Trial | None) -> Text:
    if trial is None:
        return plain("waived", "dim")
    error = f" ({trial.error})" if trial.error else ""
    return plain(trial.outcome, _OUTCOME_STYLES[trial.outcome]) + plain(error, "dim")


def _verdict_lines(name: str, verdict: Verdict) -> list[Text]:
    title = plain("the default backend" if name == "bwrap" else f"--backend {name}", "bold")
    if verdict.error:
        lines = [plain(f"  {line}") for line in verdict.error._lines()]
        return [title + plain(" does not work", "red"), *lines]
    lines = [plain("  ") + layer_line(*layer) for layer in verdict.layers.items()]
    return [title + plain(" works", "green"), *lines]
