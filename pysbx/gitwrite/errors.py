"""Why a change to the copy of a git folder does not reach the real one."""


class RefusedError(Exception):
    """The change may not come back. `why` is a clause, such as "it removes a submodule"."""

    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.why = why


class ConflictError(RefusedError):
    """The host has changed, or has locked, something that the change rests on."""


class GitError(RefusedError):
    """A confined git has failed."""
