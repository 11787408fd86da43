"""From a path as people type it to an absolute one."""

import os

from pysbx._errors import ProfileError


def file_name_text(text: str) -> str:
    """Text that the kernel can take. Raises ValueError with the cause."""
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise ValueError(
            f"it has a character that the locale's encoding ({error.encoding}) lacks\n"
            "write it as UTF-8, and run pysbx in a UTF-8 locale"
        ) from None
    return text


def absolute(text: str, base: str, origin: str) -> str:
    """Expand `~` and join to `base`. Links and `..` stay, as only the kernel's order is right."""
    expanded = os.path.expanduser(text)
    path = os.path.join(base, expanded)
    if os.path.lexists(path):
        return path
    # A deny of a path that was never meant would protect nothing, and say nothing.
    if text != text.strip():
        raise ProfileError(
            f"{origin}: {text!r} starts or ends with white space, and no such path exists.\n"
            f"write {text.strip()!r}"
        )
    if expanded.startswith("~") and "/" in expanded:
        raise ProfileError(
            f"{origin}: {text} starts with the name of no user.\n"
            "write ~/ for your home folder, or ./~ for a name that starts with ~"
        )
    if text.startswith("$"):
        raise ProfileError(
            f"{origin}: {text} does not exist, and variables are not expanded.\n"
            "write the path out, use ~ for the home folder, or ./$ for a name that starts with $"
        )
    if ", " in text and all(
        each.startswith(("~", ".", "/")) or os.path.lexists(os.path.join(base, each))
        for each in text.split(", ")
    ):
        raise ProfileError(
            f"{origin}: {text!r} looks like a list, and no such path exists.\n"
            "give each path by itself"
        )
    if "\\" in text and os.path.lexists(
        os.path.join(base, os.path.expanduser(slashed := text.replace("\\", "/")))
    ):
        raise ProfileError(f"{origin}: {text} has \\ between its folders.\nwrite {slashed}")
    return path if path.isascii() else _as_stored(path)


def from_current_folder(text: str, origin: str) -> str:
    try:
        return absolute(text, "/" if text.startswith(("/", "~/")) else os.getcwd(), origin)
    except FileNotFoundError:
        raise ProfileError(
            f"the current folder has been removed.\ngive {origin} an absolute path"
        ) from None


def _as_stored(path: str) -> str:
    """An accent has two encodings that look alike. Take, for each name, the one on disk."""
    import unicodedata

    found = "/"
    for name in path.split("/"):
        forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        spellings = [os.path.join(found, form) for form in forms]
        found = next(filter(os.path.lexists, spellings), spellings[0])
    return found
