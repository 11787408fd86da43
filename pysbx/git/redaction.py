"""git's settings without the secrets in them."""

import os

from pysbx.git.config import Setting, parse_config
from pysbx.policy.secret_values import holds_a_secret, is_secret_name, shown_value

# These name a public key, or a file that is judged by itself.
_HARMLESS = ("user.signingkey", "http.sslkey", "gpg.defaultkeycommand")
# The user chooses the names in these sections, or they say how to get a secret.
_ANY_NAME = ("alias", "pretty", "pager", "remotes", "credential", "includeif")
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t", "\b": "\\b"})


def without_secrets(content: bytes) -> bytes:
    """Return what to show of a configuration file. One with no secret comes back as it is."""
    settings = parse_config(content)
    shown = [each for each in map(shown_setting, settings) if each]
    if shown == settings and not _has_secret_comment(content):
        return content
    return as_config(shown)


def shown_setting(setting: Setting) -> Setting | None:
    """Return a setting without the passwords in its URLs, or None if it is a secret itself."""
    key = setting.key.lower()
    section, _, name = key.partition(".")
    if key in _HARMLESS or (section in _ANY_NAME and not key.startswith("credential.pass")):
        name = section = ""
    subsection = shown_value("", setting.subsection)
    value = shown_value(f"{section}.{name}", setting.value)
    if subsection is None or value is None:
        return None
    return Setting(setting.key, subsection, value)


def as_config(settings: list[Setting]) -> bytes:
    lines, last = [], ""
    for key, subsection, value in settings:
        section, _, name = key.partition(".")
        quoted = subsection.replace("\\", "\\\\").replace('"', '\\"')
        header = f'[{section} "{quoted}"]' if subsection else f"[{section}]"
        if header != last:
            lines.append(last := header)
        lines.append(f'\t{name} = "{value.translate(_ESCAPES)}"')
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _has_secret_comment(content: bytes) -> bool:
    for line in os.fsdecode(content).replace(";", "#").splitlines():
        comment = line.partition("#")[2]
        name, equals, _ = comment.partition("=")
        if holds_a_secret(comment) or (equals and is_secret_name(name.strip("# \t"))):
            return True
    return False
