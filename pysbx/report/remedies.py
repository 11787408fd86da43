"""The option that would allow a blocked action, for a shell and for `Sandbox(...)`."""

from pysbx._records import Remedy
from pysbx._text import as_option
from pysbx.profile.options import BY_KEY


def remedy(key: str, value: str | None = None) -> Remedy:
    """Return the remedy that gives an option this value, or with no value, turns a switch on."""
    option = BY_KEY[key]
    if value is None:
        return Remedy(option.long_flag, {key: True})
    return Remedy(as_option(option.long_flag, value), {key: [value] if option.repeats else value})
