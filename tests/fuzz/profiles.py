"""A profile file, TOML or Codex JSON. It loads or gets a ProfileError, however it is saved."""

import codecs
import sys
from pathlib import Path

import atheris
from mutators import between_quotes

with atheris.instrument_imports(include=["pysbx.policy"]):
    import pysbx.policy.codex
    import pysbx.policy.domains
    import pysbx.policy.globs
    from pysbx.policy.load import load_profile


def load(path, content):
    path.write_bytes(content)
    try:
        return load_profile(path, ".")
    except pysbx.ProfileError:
        return None


def test_one_input(data):
    path = Path("profile.json" if data.startswith(b"{") else "profile.toml")
    profile = load(path, data)
    if profile and b"\r" not in data and not data.startswith(codecs.BOM_UTF8):
        assert load(path, codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n")) == profile


atheris.Setup(sys.argv, test_one_input, custom_mutator=between_quotes)
atheris.Fuzz()
