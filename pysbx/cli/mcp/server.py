"""The server's life: one warm sandbox, for as long as the client keeps stdin open."""

import logging
import os
import signal
from collections.abc import Awaitable, Callable

import anyio
from anyio import open_signal_receiver  # anyio itself would import it too late
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, ToolAnnotations

from pysbx import Draft, LiveSandbox, Sandbox, __version__
from pysbx.cli.explain.warnings import warnings_for
from pysbx.cli.mcp.imports import import_only_from_outside
from pysbx.cli.mcp.tools import DraftTools, Tools, announce_last_alerts
from pysbx.cli.output import say


def serve_on_stdio(box: Sandbox, draft: Draft | None) -> int:
    logging.basicConfig(format="pysbx: %(message)s")
    with box.start() as live:
        try:
            anyio.run(_serve, live, draft)
        except* BrokenPipeError:
            pass  # The client has gone without waiting for a reply.
        announce_last_alerts(live)
    return 0


async def _serve(live: LiveSandbox, draft: Draft | None) -> None:
    server = _build(live, draft)
    plan = live._pool.instance.plan
    say(*warnings_for(plan))
    import_only_from_outside(plan.files)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_exit_on_a_signal, live)
        await server.run_stdio_async()
        tasks.cancel_scope.cancel()


def _build(live: LiveSandbox, draft: Draft | None) -> MCPServer:
    policy, tools = live.describe(), Tools(live)
    server = MCPServer("pysbx", instructions=policy, version=__version__, log_level=None)

    def add(tool: Callable[..., Awaitable[CallToolResult]], more: str, only_reads: bool) -> None:
        description = " ".join(f"{tool.__doc__} {more}".split())
        hints = ToolAnnotations(read_only_hint=only_reads)
        server.add_tool(tool, description=description, annotations=hints, structured_output=False)

    same_rules = "It sees the same files as this server's shell tool, under the same rules."
    add(tools.shell, f"{policy} Only the user can change these rules.", False)
    add(tools.read, same_rules, True)
    add(tools.write, same_rules, False)
    add(tools.edit, same_rules, False)
    add(tools.list, same_rules, True)
    if draft:
        add(DraftTools(draft).diff, f"They do so with: pysbx draft apply {draft.name}", True)
    return server


async def _exit_on_a_signal(live: LiveSandbox) -> None:
    with open_signal_receiver(signal.SIGHUP, signal.SIGINT, signal.SIGTERM) as signals:
        number = await anext(signals)
        try:
            announce_last_alerts(live)
            await live.aclose()
        finally:
            os._exit(128 + number)  # nothing else ends the thread that is reading stdin
