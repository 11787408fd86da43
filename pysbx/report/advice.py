"""Explain failures that the sandbox causes without any wall having refused something."""

import os
import re

from pysbx.paths.resolve import parent_of
from pysbx.plan.spec import LaunchSpec
from pysbx.report.container import empty_proc_advice

_WANTS_AN_EMPTY_FOLDER = (
    rb"(?i)not (an )?empty|non-?empty|\.git\b.*(exists|directory)|contains files|pysbx-placeholder"
)
_OF_LAYERS = (
    (
        rb"(?i)value too large for (defined )?data type|EOVERFLOW",
        (
            "a private layer cannot take over a file or folder whose owner or group is not yours; "
            "chown or chgrp it, or unpack the image as yourself"
        ),
    ),
    (
        rb"(?i)cross-device link|EXDEV",
        (
            "under a private layer, a folder from the host cannot be renamed in one step; "
            "`mv` copies it instead"
        ),
    ),
)


def advice_after_failure(spec: LaunchSpec, error_output: bytes) -> list[str]:
    """Return lines for the user, from what the launch did and what the command complained of."""
    return [
        *_about_placeholders(spec, error_output),
        *_about_layers(spec, error_output),
        *empty_proc_advice(spec),
    ]


def _about_placeholders(spec: LaunchSpec, error_output: bytes) -> list[str]:
    workspace = spec.plan.profile.workspace
    held = [each for each in spec.reservations.placeholders if parent_of(each.path) == workspace]
    is_a_checkout = not any(each.path.endswith("/.git") for each in held)
    if is_a_checkout or not re.search(_WANTS_AN_EMPTY_FOLDER, error_output):
        return []
    names = ", ".join(os.path.basename(each.path) for each in held)
    also = ", and no --deny there" * any(each.source != "metadata" for each in held)
    return [
        f"placeholders keep {names} from being created, so the workspace does not look empty.",
        f"to start a project or a repository here, pass --no-protect-metadata{also}",
    ]


def _about_layers(spec: LaunchSpec, error_output: bytes) -> list[str]:
    if not spec.plan.profile.view.has_layers:
        return []
    return [advice for symptom, advice in _OF_LAYERS if re.search(symptom, error_output)]
