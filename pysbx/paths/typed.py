"""From a path as people type it to an absolute one."""

import os
from contextlib import suppress

from pysbx._errors import BadValueError, ProfileError
from pysbx.paths.mount_table import stall_checks
from pysbx.paths.resolve import resolve


def file_name_text(text: str) -> str:
    """Return the text if the kernel can take it as a path, or raise BadValueError."""
    if "\0" in text:
        raise BadValueError("it holds a NUL character")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise BadValueError(
            f"it has a character that the locale's encoding ({error.encoding}) lacks",
            "write it as UTF-8, and run pysbx in a UTF-8 locale",
        ) from None
    return text


def absolute(text: str, base: str, origin: str) -> str:
    """Expand `~` and join to `base`. Links and `..` stay, as only the kernel's order is right."""
    expanded = os.path.expanduser(text)
    path = os.path.join(base, expanded)
    if stall_checks:  # under a timeout, this raises where the next line would hang
        with suppress(ProfileError):
            resolve(path)
    if os.path.lexists(path):
        return path
    # A deny of a path that was never meant would protect nothing, and say nothing.
    if text != text.strip():
        raise ProfileError(
            f"{origin}: {text!r} starts or ends with white space, and no such path exists.",
            fix=f"write {text.strip()!r}",
        )
    if expanded.startswith("~") and "/" in expanded:
        raise ProfileError(
            f"{origin}: {text} starts with the name of no user.",
            fix="write ~/ for your home folder, or ./~ for a name that starts with ~",
        )
    if text.startswith("$"):
        raise ProfileError(
            f"{origin}: {text} does not exist, and variables are not expanded.",
            fix="write the path out, use ~ for the home folder, "
            "or ./$ for a name that starts with $",
        )
    if ", " in text and all(
        each.startswith(("~", ".", "/")) or os.path.lexists(os.path.join(base, each))
        for each in text.split(", ")
    ):
        raise ProfileError(
            f"{origin}: {text!r} looks like a list, and no such path exists.",
            fix="give each path by itself",
        )
    if "\\" in text and os.path.lexists(
        os.path.join(base, os.path.expanduser(slashed := text.replace("\\", "/")))
    ):
        raise ProfileError(f"{origin}: {text} has \\ between its folders.", fix=f"write {slashed}")
    return path if path.isascii() else _as_stored(path)


def from_current_folder(text: str, origin: str) -> str:
    try:
        return absolute(text, "/" if text.startswith(("/", "~/")) else os.getcwd(), origin)
    except FileNotFoundError:
        raise ProfileError(
            "the current folder has been removed.", fix=f"give {origin} an absolute path"
        ) from None


def _as_stored(path: str) -> str:
    """Spell each name on a path as it is on disk. An accent has two encodings that look alike."""
    import unicodedata

    found = "/"
    for name in path.split("/"):
        forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        spellings = [os.path.join(found, form) for form in forms]
        found = next(filter(os.path.lexists, spellings), spellings[0])
    return found
