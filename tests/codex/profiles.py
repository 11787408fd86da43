"""Pieces of Codex's permission-profile JSON."""

import json


def special(access, kind, **fields):
    return {"path": {"type": "special", "value": {"kind": kind, **fields}}, "access": access}


def literal(access, path):
    return {"path": {"type": "path", "path": str(path)}, "access": access}


def pattern(text, access="deny"):
    return {"path": {"type": "glob_pattern", "pattern": str(text)}, "access": access}


def managed(*entries, network="restricted", **fields):
    files = {"type": "restricted", "entries": entries, **fields}
    return json.dumps({"type": "managed", "network": network, "file_system": files})


READ_ROOT = special("read", "root")
WRITE_PROJECT = special("write", "project_roots")
READ_ONLY = managed(READ_ROOT)
WORKSPACE_WRITE = managed(READ_ROOT, WRITE_PROJECT)
UNRESTRICTED = json.dumps(
    {"type": "managed", "network": "restricted", "file_system": {"type": "unrestricted"}}
)
