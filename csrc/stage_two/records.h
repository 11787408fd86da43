/* Stage two's instructions: NUL-terminated fields, a keyword and then its fixed arguments. */
#pragma once

#include "core/core.h"
#include "stage_two/command_records.h"
#include "stage_two/mount_records.h"

/* X(kind, keyword, arguments): "t" is text and "n" a decimal number. */
#define RECORD_KINDS(X)                                                                         \
    MOUNT_RECORDS(X)                                                                            \
    X(LISTEN, "listen", "nnn")             /* IP version, port, optional */                     \
    X(UDP_SOCKET, "udp-socket", "")        /* handed out unbound, after the listeners */        \
    X(DIALER, "dialer", "n")               /* descriptor */                                     \
    X(DROP_CAPABILITIES, "drop-capabilities", "")                                               \
    X(LANDLOCK, "landlock", "nn")          /* handled rights, scopes */                         \
    X(GRANT, "grant", "tn")                /* path, rights */                                   \
    X(GRANT_FD, "grant-fd", "nn")          /* descriptor, rights */                             \
    X(FILTER, "filter", "t")               /* in hexadecimal */                                 \
    X(UNCONFINED, "unconfined", "")        /* the only way to go without a filter */            \
    X(REPORT_DENIALS, "report-denials", "")                                                     \
    X(CONNECTOR, "connector", "nn")        /* may keep CAP_SYS_PTRACE, cannot do without it */  \
    X(GRANT_SOCKET, "grant-socket", "t")   /* for the connector, as are the next two */         \
    X(QUIET_SOCKETS, "quiet-sockets", "t") /* a folder whose sockets are refused unreported */  \
    X(SHARED_ABSTRACT, "shared-abstract", "") /* nothing else closes the host's */              \
    X(REDIRECT, "redirect", "n")           /* the proxy's port */                               \
    X(REDIRECT_LOOPBACK, "redirect-loopback", "n") /* a port that may be the host's */          \
    X(ONLY_REDIRECT, "only-redirect", "")  /* the connector need not guard Unix sockets */      \
    X(ANY_SOCKET, "any-socket", "")        /* it connects to every Unix socket */               \
    X(GUARD, "guard", "")                  /* see guard.c */                                    \
    X(CHANGEABLE, "changeable", "t")       /* where the guard changes modes and times */        \
    X(SHARED_LOOPBACK, "shared-loopback", "t") /* the key that our listeners ask for */         \
    X(LIMIT, "limit", "nnn")               /* resource, soft, hard */                           \
    X(KEEP_BELOW, "keep-below", "n")       /* descriptors from here up are closed */            \
    X(WARM, "warm", "")                                                                         \
    COMMAND_RECORDS(X)

enum record_kind {
#define X(kind, keyword, arguments) kind,
    RECORD_KINDS(X)
#undef X
};

enum stream_source { FROM_LAUNCHER, FROM_NULL, FROM_TERMINAL };

struct record {
    enum record_kind kind;
    char *text;
    uint64_t number[4];
};

struct records {
    char *bytes;
    struct record *items;
    size_t count;
};

#define FOR_EACH(item, records, wanted)                                                         \
    for (const struct record *item = (records)->items;                                          \
         item < (records)->items + (records)->count; item++)                                    \
        if (item->kind == (wanted))

/* These fail with -1 and errno. The records own `bytes` either way, and must be freed. */
int parse_records(char *bytes, size_t size, struct records *records);
int read_records(int fd, struct records *records);
void free_records(struct records *records);

const struct record *find_record(const struct records *records, enum record_kind kind);

/* Returns the shortest stretch of the records that has all those of one kind. It owns nothing. */
struct records span_of(const struct records *records, enum record_kind kind);

/* Returns the number of bytes, or -1 if `text` is not hexadecimal or does not fit. */
int decode_hex(const char *text, unsigned char *bytes, size_t capacity);
