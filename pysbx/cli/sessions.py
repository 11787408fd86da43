"""`pysbx session`."""

import json
import time
from contextlib import closing, suppress
from typing import Any

from pysbx._errors import SandboxClosedError, SandboxError
from pysbx._records import true_status
from pysbx._text import printable
from pysbx.cli.output import JSON_VERSION, say
from pysbx.gitwrite.lease import untold_alerts
from pysbx.server import registry
from pysbx.server.client import connect, no_such_session


def list_sessions(as_json: bool) -> int:
    sessions = []
    for name in registry.names():
        try:
            with suppress(SandboxClosedError):
                sessions += _describe(name)
        except SandboxError as error:
            say(error.cause)
    if as_json:
        print(json.dumps({"version": JSON_VERSION, "sessions": sessions}, indent=2))
    elif sessions:
        width = max(len("NAME"), *(len(each["name"]) for each in sessions))
        print(f"{'NAME':{width}}  {'PID':>7}  {'STARTED':16}  WORKSPACE")
        for each in sessions:
            started = time.strftime("%Y-%m-%d %H:%M", time.localtime(each["started"]))
            workspace = printable(each["workspace"])
            print(f"{each['name']:{width}}  {each['pid']:7}  {started}  {workspace}")
    return 0


def stop_session(name: str) -> int:
    if not (client := connect(name)):
        raise no_such_session(name)
    with closing(client):
        workspace = client.ask("describe")[0]["workspace"]
        client.stop()
    alerts = untold_alerts(workspace)
    say(*[f"warning: {alert.message}" for alert in alerts])
    return true_status(0, alerts) or 0


def _describe(name: str) -> list[dict[str, Any]]:
    if not (client := connect(name)):
        return []
    with closing(client):
        return [{"name": name, **client.ask("describe")[0]}]
