"""Run a command under a permission profile on Linux.

The public interface is the names in `__all__`, and the adapters in `pysbx.integrations`.
"""

from pysbx._version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pysbx._errors import ProfileError, SandboxClosedError, SandboxError
    from pysbx._records import Alert, Denial, Layer
    from pysbx.api.async_process import AsyncProcess
    from pysbx.api.box import Sandbox, run
    from pysbx.api.confinement import confine
    from pysbx.api.draft import Change, Draft
    from pysbx.api.files import AsyncFiles, Files
    from pysbx.api.live import LiveSandbox, attach
    from pysbx.api.process import Process
    from pysbx.api.result import Result, Usage
    from pysbx.api.shell import Shell
    from pysbx.api.undoing import undo

__all__ = [
    "Alert",
    "AsyncFiles",
    "AsyncProcess",
    "Change",
    "Denial",
    "Draft",
    "Files",
    "Layer",
    "LiveSandbox",
    "Process",
    "ProfileError",
    "Result",
    "Sandbox",
    "SandboxClosedError",
    "SandboxError",
    "Shell",
    "Usage",
    "__version__",
    "attach",
    "confine",
    "run",
    "undo",
]

# Imported on first use: the command line needs none of them, and `python -m pysbx` must import
# nothing while the current folder is still on sys.path.
_HOMES = {
    "Alert": "_records",
    "AsyncFiles": "api.files",
    "AsyncProcess": "api.async_process",
    "Change": "api.draft",
    "Denial": "_records",
    "Draft": "api.draft",
    "Files": "api.files",
    "Layer": "_records",
    "LiveSandbox": "api.live",
    "Process": "api.process",
    "ProfileError": "_errors",
    "Result": "api.result",
    "Sandbox": "api.box",
    "SandboxClosedError": "_errors",
    "SandboxError": "_errors",
    "Shell": "api.shell",
    "Usage": "api.result",
    "attach": "api.live",
    "confine": "api.confinement",
    "run": "api.box",
    "undo": "api.undoing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'pysbx' has no attribute {name!r}")
        globals()[name] = getattr(__import__(f"pysbx.{_HOMES[name]}", fromlist=[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
