"""The CFFI module over csrc/core/api.h, which documents each name."""

from cffi import FFI

class _Library:
    SBX_LABEL: int
    SBX_LOAD_NUMBER: int
    SBX_LOAD_ARG: int
    SBX_AND: int
    SBX_IF_EQUAL: int
    SBX_IF_NOT_EQUAL: int
    SBX_IF_ANY_BIT: int
    SBX_GOTO: int
    SBX_RETURN: int
    SBX_MAX_LABELS: int
    SBX_MAX_INSTRUCTIONS: int
    SBX_INSTRUCTION_SIZE: int
    SBX_CHANNEL_FD: int
    SBX_OWNER_FD: int
    SBX_MAX_PASSED_FDS: int
    SBX_GRACE_MS: int
    SBX_MAX_REQUEST_TEXT: int
    SBX_SPAWN: int
    SBX_SIGNAL: int
    SBX_END: int
    SBX_FOREGROUND: int
    SBX_DISCARD: int
    SBX_NEW_SUPERVISOR: int
    SBX_OPEN_PTY: int
    SBX_FORGET: int
    SBX_BEGIN: int
    SBX_ACTION_SIZE: int
    SBX_IS_FOLDER: int
    SBX_IS_NULL: int
    SBX_IS_CLOSED_ON_EXEC: int
    SBX_FAILED: int
    SBX_LISTENER: int
    SBX_PTY: int
    SBX_READY: int
    SBX_PID: int
    SBX_STARTED: int
    SBX_NOT_STARTED: int
    SBX_STOPPED: int
    SBX_DENIED: int
    SBX_EXITED: int
    SBX_AT_SETUP: int
    SBX_AT_CHDIR: int
    SBX_AT_EXEC: int
    SBX_SESSION_FORMAT: int
    SBX_SECRET_BYTES: int
    SBX_CALL: int
    SBX_CALL_START: int
    SBX_CALL_ENDED: int
    SBX_MAX_FILE_TEXT: int
    SBX_FILE_OPEN: int
    SBX_FILE_CREATE: int
    SBX_FILE_WRITE: int
    SBX_FILE_CHECK: int
    SBX_FILE_STAT: int
    SBX_FILE_LIST: int
    SBX_FILE_MKDIR: int
    SBX_FILE_REMOVE: int
    SBX_FILE_RENAME: int
    SBX_FILE_SYMLINK: int
    def sbx_assemble(
        self, arch: int, ops: object, count: int, program: object, capacity: int, /
    ) -> int: ...
    def sbx_landlock_abi(self) -> int: ...
    def sbx_landlock_create(self, handled: int, scoped: int, /) -> int: ...
    def sbx_landlock_grant(self, ruleset: int, fd: int, rights: int, /) -> int: ...
    def sbx_landlock_enforce(self, ruleset: int, all_threads: bool, /) -> int: ...
    def sbx_holds_capabilities(self) -> int: ...
    def sbx_drop_capabilities(self) -> int: ...
    def sbx_no_new_privs(self) -> int: ...
    def sbx_seccomp_install(self, program: bytes, length: int, flags: int, /) -> int: ...
    def sbx_lower_limit(self, resource: int, soft: int, hard: int, /) -> int: ...
    def sbx_open_exact(self, path: bytes, flags: int, /) -> int: ...
    def sbx_pidfd_open(self, pid: int, /) -> int: ...
    def sbx_list_tree(
        self,
        root: bytes,
        skipped: list[FFI.CData],
        count: int,
        since: int,
        most: int,
        output: bytes,
        /,
    ) -> int: ...
    def sbx_equal_peer(self, connection: int, /) -> int: ...
    def sbx_answer_hello(self, connection: int, packet: bytes, size: int, /) -> int: ...
    def sbx_memfd(self, name: bytes, /) -> int: ...
    def sbx_stream_kind(self, fd: int, /) -> int: ...
    def sbx_eventfd(self) -> int: ...
    def sbx_signal_process(self, folder_in_proc: int, signal: int, /) -> int: ...
    def sbx_spawn(
        self, program: bytes, arguments: object, descriptors: list[int], count: int, /
    ) -> int: ...
    def sbx_save_action(self, signal: int, saved: object, /) -> int: ...
    def sbx_restore_action(self, signal: int, saved: object, /) -> int: ...

ffi: FFI
lib: _Library
