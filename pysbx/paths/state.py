"""Where pysbx keeps what lasts from one run to the next."""

import os


def store_folder() -> str:
    """Return the folder of drafts, private layers and sessions. No sandbox can read or write it."""
    state = os.environ.get("XDG_STATE_HOME", "")
    default = os.path.join("/", os.path.expanduser("~/.local/state"))
    return os.path.join(state if state.startswith("/") else default, "pysbx")


def short_way_to(tmp: str) -> str:
    """Return the link to a workspace's temporary folder. A socket's path has only 107 bytes."""
    store, _, shelf, _, _ = tmp.rsplit("/", 4)
    return f"{store}/t/{shelf[:12]}"
