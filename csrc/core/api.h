/* What Python and stage two share. CFFI reads this file as it stands, so it has no
 * preprocessor lines: C code includes core.h. Functions fail with -1 and errno. */

/* ---- The BPF assembler ---- */

enum sbx_opcode {
    SBX_LABEL,       /* `label` names the next instruction */
    SBX_LOAD_NUMBER, /* the syscall's number */
    SBX_LOAD_ARG,    /* the low 32 bits of argument `value` */
    SBX_AND,
    SBX_IF_EQUAL,    /* these jump forward to `label`, or fall through */
    SBX_IF_NOT_EQUAL,
    SBX_IF_ANY_BIT,
    SBX_GOTO,
    SBX_RETURN
};

struct sbx_op {
    uint32_t opcode;
    uint32_t value;
    uint32_t label;
};

enum { SBX_MAX_LABELS = 1024, SBX_MAX_INSTRUCTIONS = 4096, SBX_INSTRUCTION_SIZE = 8 };

/* Writes a filter for the audit architecture `arch`, and returns its length in instructions.
 * ENOTSUP: the architecture. ENOENT, EEXIST: a label is undefined, or defined twice.
 * ERANGE: a jump is too far, or backward. E2BIG: no room. EINVAL: anything else. */
int sbx_assemble(uint32_t arch, const struct sbx_op *ops, size_t count, void *program,
                 size_t capacity);

/* ---- Walls ---- */

int sbx_landlock_abi(void);
int sbx_landlock_create(uint64_t handled, uint64_t scoped);
int sbx_landlock_grant(int ruleset, int fd, uint64_t rights);
int sbx_landlock_enforce(int ruleset, bool all_threads);
int sbx_holds_capabilities(void);
int sbx_drop_capabilities(void);
int sbx_no_new_privs(void);
int sbx_seccomp_install(const void *program, size_t length, unsigned flags);
int sbx_lower_limit(int resource, uint64_t soft, uint64_t hard);

/* ---- System calls that some builds of Python lack ---- */

/* Opens close-on-exec, and fails with ELOOP if any component is a symlink. */
int sbx_open_exact(const char *path, int flags);
int sbx_pidfd_open(int pid);
int sbx_memfd(const char *name);
int sbx_eventfd(void);
/* `process` is a pidfd, or a folder in /proc. */
int sbx_signal_process(int process, int signal);

/* Writes an entry for each file, link, FIFO and folder below `root` to the file `output`: a mark,
 * the mode in octal, the size, inode and ctime in hexadecimal, the path, and a NUL. The mark is '!'
 * if the ctime is `since` or later, '?' for a folder that is not entered, as a repository is not,
 * and otherwise '.'. `skipped` is sorted. E2BIG: there are more than `most`. */
int sbx_list_tree(const char *root, char *const skipped[], size_t skipped_count, int64_t since,
                  size_t most, const char *output);

/* What a descriptor is, in one call: the launcher asks this of every stream of every command. */
enum { SBX_IS_FOLDER = 1, SBX_IS_NULL = 2, SBX_IS_CLOSED_ON_EXEC = 4 };
int sbx_stream_kind(int fd);

/* Starts a program in a new session, with an empty environment, and returns its pid. Each of
 * `descriptors` gets its index as its number. */
int sbx_spawn(const char *program, char *const arguments[], const int *descriptors, int count);

/* Copy a signal's action to and from `saved`, which has room for SBX_ACTION_SIZE bytes. */
enum { SBX_ACTION_SIZE = 256 };
int sbx_save_action(int signal, void *saved);
int sbx_restore_action(int signal, const void *saved);

/* ---- The channel between the launcher and stage two ---- */

enum { SBX_CHANNEL_FD = 3, SBX_OWNER_FD = 4, SBX_MAX_PASSED_FDS = 250, SBX_GRACE_MS = 2000 };

enum { SBX_MAX_REQUEST_TEXT = 32768 };

/* A packet is this header, then text, with descriptors attached. */
struct sbx_header {
    int32_t kind;
    int32_t number[4];
};

enum sbx_request {
    SBX_SPAWN = 1,  /* text: the command's records; descriptors: its streams, and then, if there
                       is no text, a file of records that were too long for it */
    SBX_SIGNAL,     /* the signal; whether to the whole process group */
    SBX_END,        /* TERM to the tree, and KILL after this many milliseconds */
    SBX_FOREGROUND, /* give the command its terminal, and continue it */
    SBX_DISCARD,    /* descriptors: pipes that leftover processes still write to */
    SBX_NEW_SUPERVISOR, /* descriptor: the new supervisor's channel */
    SBX_OPEN_PTY,   /* make a pty in the view's /dev/pts, for the next command */
    SBX_FORGET,     /* report each denied call again, even if this command has made it before */
    SBX_BEGIN       /* the first of all: stdin now has the instructions. descriptors: locks */
};

enum sbx_event {
    SBX_FAILED = 1, /* errno; text: the step, NUL, the path */
    SBX_LISTENER,   /* descriptor, unless it was optional and could not be bound */
    SBX_PTY,        /* descriptor: the master side */
    SBX_READY,      /* whether denied syscalls will be reported */
    SBX_PID,        /* the sender's credentials are the command's */
    SBX_STARTED,
    SBX_NOT_STARTED, /* errno; an sbx_stage */
    SBX_STOPPED,     /* the signal */
    SBX_DENIED,      /* the syscall's number; a socket's family; an ioctl's request, or a
                        socket's type; text: the socket that connect named */
    SBX_EXITED       /* wait status; whether it timed out; whether it left processes behind;
                        whether some outlasted its "linger" and were killed; text: an sbx_usage */
};

/* Of all the processes that the supervisor has reaped for one command. */
struct sbx_usage {
    uint64_t cpu_microseconds, peak_kibibytes;
};

enum sbx_stage { SBX_AT_SETUP, SBX_AT_CHDIR, SBX_AT_EXEC };

/* ---- A session's socket ---- */

enum { SBX_SESSION_FORMAT = 1, SBX_SECRET_BYTES = 32 };

/* The owner holds a memory file with two secrets. It sends the first, and the client answers with
 * the second. So each shows that it can read that file. */
struct sbx_hello {
    int32_t format, descriptor; /* -1 for a client that is not welcome */
    unsigned char proof[32];
};

/* Returns the peer's pid if it has our user and is confined as we are. EPERM: it is not. */
int sbx_equal_peer(int connection);

/* Checks the owner, answers its hello, and returns its pid. EPROTO: another format. EPERM: it is
 * confined otherwise, or an impostor. */
int sbx_answer_hello(int connection, const void *packet, size_t size);

/* The `pysbx` executable then sends packets of one byte, and gets such packets.
 *
 * SBX_CALL comes with stdin, stdout, stderr and a file of fields with a NUL between them: the
 * version, the current folder, the words, the variables, the number of words, and the umask.
 * The owner hangs up or sends SBX_CALL_START, and starts the command once the client has sent the
 * same. The client then sends signals' numbers until it gets SBX_CALL_ENDED. The exit status
 * follows when all output has been delivered. */
enum { SBX_CALL = 1, SBX_CALL_START, SBX_CALL_ENDED };

/* ---- The line between the launcher and a file server ---- */

enum { SBX_MAX_FILE_TEXT = 65536 };

/* A request's text is a path, unless it says otherwise. An answer's `kind` is an errno, or 0. */
enum sbx_file_request {
    SBX_FILE_OPEN,   /* answer: a regular file, open for reading */
    SBX_FILE_CREATE, /* the mode to set, or -1 */
    SBX_FILE_WRITE,  /* text: the next bytes of the created file. There is no answer */
    SBX_FILE_CHECK,  /* whether to close the created file. answer: how the writes went */
    SBX_FILE_STAT,   /* whether to follow a link. answer: the first seven numbers of Python's
                        stat_result, three timespecs, and a link's text */
    SBX_FILE_LIST,   /* answer: whether to ask again for more; text: names, each with a NUL */
    SBX_FILE_MKDIR,
    SBX_FILE_REMOVE,
    SBX_FILE_RENAME, /* text: the path, NUL, the new path */
    SBX_FILE_SYMLINK /* text: the path, NUL, the link's text */
};
