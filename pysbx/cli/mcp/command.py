"""`pysbx mcp`, up to the point where the mcp package is needed."""

import gc
import os

from pysbx._errors import SandboxError
from pysbx.api.box import Sandbox
from pysbx.api.draft import Draft
from pysbx.cli.output import say
from pysbx.policy.model import Profile


def serve(profile: Profile) -> int:
    gc.enable()
    try:
        from pysbx.cli.mcp.server import serve_on_stdio
    except ImportError as error:
        raise SandboxError(
            f"pysbx mcp needs the extra named mcp: {error}.", fix="pip install 'pysbx[mcp]'"
        ) from None
    if os.isatty(0):
        say("this server waits for an MCP client on stdin. Ctrl-D ends it")
    name = profile.view.draft
    draft = None if name is None else Draft(name, workspace=profile.workspace)
    return serve_on_stdio(Sandbox._of(profile._replace(serves_a_client=True)), draft)
