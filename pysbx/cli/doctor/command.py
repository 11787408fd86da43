"""Print what `doctor` found, as a table or as JSON."""

import json

from pysbx.cli.doctor.findings import Findings, examine
from pysbx.cli.output import JSON_VERSION, layers_as_json

EXIT_UNHEALTHY = 1


def doctor(as_json: bool) -> int:
    findings = examine()
    if as_json:
        print(json.dumps(_as_json(findings), indent=2))
    else:
        from pysbx.cli.doctor.table import draw

        draw(findings)
    return 0 if findings.healthy else EXIT_UNHEALTHY


def _as_json(findings: Findings) -> dict[str, object]:
    bwrap = findings.bwrap
    return {
        "version": JSON_VERSION,
        "ok": findings.healthy,
        "kernel": findings.kernel,
        "machine": findings.machine,
        "user_namespaces": findings.user_namespaces,
        "seccomp": findings.seccomp,
        "landlock_abi": findings.landlock_abi,
        "bundle": findings.bundle._asdict(),
        "bwrap": {
            "path": bwrap and bwrap.path,
            "bundled": bwrap and bwrap.bundled,
            "passed_over": findings.passed_over,
        },
        "backends": {
            name: {
                "error": verdict.error and str(verdict.error),
                "layers": layers_as_json(verdict.layers),
                "trials": [trial._asdict() for trial in verdict.trials],
            }
            for name, verdict in findings.backends.items()
        },
    }
