"""Look, when a command has ended, for code that it has left where the host's git would run it."""

from pysbx._records import Alert
from pysbx.plan.files.policy import FilePolicy
from pysbx.profile.model import Profile


class Survey:
    """It is made before a sandbox starts, for a policy that protects metadata."""

    def __init__(self, profile: Profile, policy: FilePolicy) -> None:
        pass

    def new_alerts(self) -> list[Alert]:
        """Return what has appeared since the last call. Any thread may ask."""
        return []
