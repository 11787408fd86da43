"""Explain failures that the sandbox causes without any wall having refused something."""

from pysbx.plan.spec import LaunchSpec


def advice_after_failure(spec: LaunchSpec, error_output: bytes) -> list[str]:
    return []
