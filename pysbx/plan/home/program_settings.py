"""Make the copy of a program's settings: its own project, no secrets, and the profile's changes."""

import os
from typing import Any

from pysbx.paths.resolve import is_within
from pysbx.plan.network.secrets import MIN_SECRET_BYTES, stand_in_for
from pysbx.policy import documents
from pysbx.policy.model import Edits
from pysbx.policy.secret_values import is_secret_name, shown_value

_GONE = object()


def edited(content: bytes | None, edits: Edits, path: str) -> bytes:
    file = edits.file
    document = documents.parse_settings(content, file.format, path)
    for dotted in file.by_project:
        for table in documents.select(document, dotted):
            for project in list(table) if isinstance(table, dict) else ():
                if not (project[:1] == "/" and is_within(edits.workspace, project)):
                    del table[project]
    document = _shown(document, (), edits)
    for keys, value in file.set:
        documents.assign(document, keys, value)
    return documents.unparse(document, file.format)


def _shown(value: Any, keys: documents.Keys, edits: Edits) -> Any:
    if isinstance(value, dict):
        pairs = ((name, _shown(value[name], (*keys, name), edits)) for name in value)
        return {name: each for name, each in pairs if each is not _GONE}
    is_open = not edits.hides_secrets or documents.is_among(keys, edits.file.keep)
    if isinstance(value, list):
        items = [_shown(each, keys, edits) for each in value]
        # Arguments give a secret as two words, of which only the first tells.
        flags = (each for each in value if isinstance(each, str) and each[:1] == "-")
        return (
            _GONE if _GONE in items or (not is_open and any(map(is_secret_name, flags))) else items
        )
    if not isinstance(value, str):
        return value
    if (concealed := _concealed(value, edits.secrets)) != value or is_open:
        return concealed
    return _GONE if (shown := shown_value(keys[-1], value)) is None else shown


def _concealed(text: str, names: tuple[str, ...]) -> str:
    """Put the stand-in where a secret is. Programs remember an approved key by its end."""
    for name in names:
        value = os.environ.get(name, "")
        stand_in = stand_in_for(name, len(value)).decode()
        if len(text) >= MIN_SECRET_BYTES and value.endswith(text):
            return stand_in[-len(text) :]
        text = text.replace(value, stand_in)
    return text
