"""The exceptions that pysbx raises for its own failures."""


class SandboxError(Exception):
    """The sandbox could not start, so the command did not run.

    The message gives the cause on its first line and, where there is one, the fix on the next.
    """


class ProfileError(SandboxError):
    """A profile or an option is invalid, or cannot be enforced as written."""


class HostError(SandboxError):
    """This host cannot run the backend, whatever the policy."""


class DigestError(SandboxError):
    """The bundled bwrap is not the file that was built."""
