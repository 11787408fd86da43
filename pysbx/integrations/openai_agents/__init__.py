"""pysbx for the OpenAI Agents SDK: a client for its `SandboxAgent`, and a `ShellTool` executor."""

from pysbx.integrations._support import needs_extra

with needs_extra("openai-agents"):
    from pysbx.integrations.openai_agents._client import (
        PysbxSandboxClient,
        PysbxSandboxClientOptions,
    )
    from pysbx.integrations.openai_agents._executor import PysbxShellExecutor

__all__ = ["PysbxSandboxClient", "PysbxSandboxClientOptions", "PysbxShellExecutor"]
