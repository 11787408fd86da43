"""Run a command under a permission profile on Linux.

The public interface is the names in `__all__`, and the adapters in `pysbx.integrations`.
"""

from pysbx._version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pysbx._errors import ProfileError, SandboxClosedError, SandboxError
    from pysbx._records import Alert, Denial, Layer
    from pysbx.sandbox.async_process import AsyncProcess
    from pysbx.sandbox.box import Sandbox, run
    from pysbx.sandbox.confinement import confine
    from pysbx.sandbox.files import AsyncFiles, Files
    from pysbx.sandbox.live import LiveSandbox, attach
    from pysbx.sandbox.process import Process
    from pysbx.sandbox.result import Result, Usage
    from pysbx.sandbox.shell import Shell
    from pysbx.store.draft import Change, Draft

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
]

# Imported on first use: the command line needs none of them, and `python -m pysbx` must import
# nothing while the current folder is still on sys.path.
_HOMES = {
    "Alert": "_records",
    "AsyncFiles": "sandbox.files",
    "AsyncProcess": "sandbox.async_process",
    "Change": "store.draft",
    "Denial": "_records",
    "Draft": "store.draft",
    "Files": "sandbox.files",
    "Layer": "_records",
    "LiveSandbox": "sandbox.live",
    "Process": "sandbox.process",
    "ProfileError": "_errors",
    "Result": "sandbox.result",
    "Sandbox": "sandbox.box",
    "SandboxClosedError": "_errors",
    "SandboxError": "_errors",
    "Shell": "sandbox.shell",
    "Usage": "sandbox.result",
    "attach": "sandbox.live",
    "confine": "sandbox.confinement",
    "run": "sandbox.box",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'pysbx' has no attribute {name!r}")
        globals()[name] = getattr(__import__(f"pysbx.{_HOMES[name]}", fromlist=[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
