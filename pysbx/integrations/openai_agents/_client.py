"""The client, which makes sessions and owns their throw-away workspaces."""

import asyncio
import uuid
from typing import Literal

from agents.sandbox import LocalSnapshotSpec, Manifest, SnapshotSpec, resolve_snapshot
from agents.sandbox.session import (
    BaseSandboxClient,
    BaseSandboxClientOptions,
    Dependencies,
    Instrumentation,
    SandboxSession,
    SandboxSessionState,
)
from agents.sandbox.snapshot import NoopSnapshot, SnapshotBase

import pysbx
from pysbx.integrations._support import Scratch, check_sandbox
from pysbx.integrations.openai_agents._session import (
    ONE_USER,
    PysbxSandboxSession,
    PysbxSandboxSessionState,
)


class PysbxSandboxClientOptions(BaseSandboxClientOptions):
    """`exposed_ports` are the ports inside that `resolve_exposed_port` may lead to."""

    type: Literal["pysbx"] = "pysbx"
    exposed_ports: tuple[int, ...] = ()


class PysbxSandboxClient(BaseSandboxClient[PysbxSandboxClientOptions | None]):
    """Gives each session a warm sandbox. Pass it to `SandboxRunConfig(client=...)`.

    With no `sandbox`, each session has a throw-away workspace at its manifest's root. With one, the
    sessions work in that sandbox's workspace, which outlasts them, and so they take no snapshots.
    """

    backend_id = "pysbx"
    supports_default_options = True

    def __init__(
        self,
        sandbox: pysbx.Sandbox | None = None,
        *,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        check_sandbox(sandbox)
        self._sandbox = sandbox
        self._instrumentation = instrumentation
        self._dependencies = dependencies
        self._scratches: dict[uuid.UUID, Scratch] = {}

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: PysbxSandboxClientOptions | None = None,
    ) -> SandboxSession:
        if self._sandbox and isinstance(snapshot, LocalSnapshotSpec):
            snapshot = None  # The runner passes one even when its caller has asked for none.
        session_id = uuid.uuid4()
        state = PysbxSandboxSessionState(
            session_id=session_id,
            manifest=self._validate_manifest_for_create(manifest or Manifest()),
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            exposed_ports=options.exposed_ports if options else (),
        )
        return self._open(state)

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, PysbxSandboxSessionState):
            raise TypeError(f"this client cannot resume a session of the type {state.type!r}")
        state.assert_path_grants_rebound()
        return self._open(state)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        try:
            await session._inner.shutdown()
        finally:
            if scratch := self._scratches.pop(session.state.session_id, None):
                await asyncio.to_thread(scratch.remove)
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, PysbxSandboxSessionState)

    def _open(self, state: SandboxSessionState) -> SandboxSession:
        if state.manifest.users or state.manifest.groups:
            raise ValueError(ONE_USER)
        session = self._in_given(state, self._sandbox) if self._sandbox else self._in_scratch(state)
        return self._wrap_session(session, instrumentation=self._instrumentation)

    def _in_given(self, state: SandboxSessionState, box: pysbx.Sandbox) -> PysbxSandboxSession:
        if not isinstance(state.snapshot, NoopSnapshot):
            raise ValueError(
                "a snapshot would replace all that the sandbox's workspace holds. Give the client "
                "no sandbox, or keep the changes in a draft: pysbx.Sandbox(draft=NAME)"
            )
        if _mounts_for_grants(state.manifest):
            raise ValueError("a path grant cannot widen your sandbox. Use its `mounts` instead")
        has_files = state.workspace_root_ready
        return PysbxSandboxSession(state, box, is_scratch=False, has_files=has_files)

    def _in_scratch(self, state: SandboxSessionState) -> PysbxSandboxSession:
        earlier = self._scratches.get(state.session_id)
        scratch, manifest = earlier or Scratch(), state.manifest
        try:
            mounts = [f"{scratch.workspace}:{manifest.root}", *_mounts_for_grants(manifest)]
            box = scratch.sandbox(mounts=mounts)
        except BaseException:
            if not earlier:
                scratch.remove()
            raise
        self._scratches[state.session_id] = scratch
        has_files = earlier is not None and state.workspace_root_ready
        return PysbxSandboxSession(state, box, is_scratch=True, has_files=has_files)


def _mounts_for_grants(manifest: Manifest) -> list[str]:
    return [
        f"{grant.host_path}:{grant.path}:{'ro' if grant.read_only else 'rw'}"
        for grant in manifest.extra_path_grants
        if grant.host_path
    ]
