"""The policy's keywords, for type checkers. pysbx.policy.options checks them at run time."""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

from pysbx.api.call import RunKeywords

_Paths = Iterable[str | os.PathLike[str]] | os.PathLike[str] | None


class PolicyKeywords(TypedDict, total=False):
    read: _Paths
    write: _Paths
    deny: _Paths
    mask: _Paths
    exceptions: _Paths
    hide_secrets: bool | None
    protect_metadata: bool | None
    git_write: bool | None
    glob_depth: int | None
    private_tmp: bool | None
    draft: str | None
    ephemeral: bool | None
    checkpoint: bool | None
    overlays: _Paths
    tmpfs: _Paths
    mounts: Iterable[str] | None
    rootfs: str | os.PathLike[str] | None
    fake_root: bool | None
    network: Literal["off", "loopback", "proxy", "on"] | None
    allow_domains: Iterable[str] | None
    deny_domains: Iterable[str] | None
    allow_urls: Iterable[str] | None
    secrets: Iterable[str] | None
    allow_ports: Iterable[int] | None
    publish_ports: Iterable[int] | None
    allow_sockets: _Paths
    allow_ssh_agent: bool | None
    allow_ptrace: bool | None
    gpu: bool | None
    set_env: Mapping[str, str] | Iterable[str] | None
    unset_env: Iterable[str] | None
    keep_env: Iterable[str] | None
    clear_env: bool | None
    max_process_memory: int | str | None
    max_cpu_seconds: int | None
    max_processes: int | None
    max_file_size: int | str | None
    max_memory: int | str | None
    max_cpus: float | None
    tmp_size: int | str | None
    backend: Literal["bwrap", "landlock", "auto"] | None
    bwrap: Literal["auto", "system", "bundled"] | None


class PolicyAndRunKeywords(PolicyKeywords, RunKeywords, total=False):
    pass
