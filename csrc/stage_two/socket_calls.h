/* What the connector does for the three calls that give a socket an address. */
#pragma once

#include "stage_two/caller.h"
#include "stage_two/records.h"
#include "stage_two/redirect.h"

#include <linux/seccomp.h>

enum { LEFT_TO_KERNEL = MUST_WAIT - 1 };

/* One call of connect, over all of its tries. */
struct attempt {
    struct seccomp_notif call;
    uint64_t socket; /* its cookie, or 0 before the first try */
    struct address address;
    struct question question;
    uint64_t began, due; /* in microseconds */
};

/* Returns 0, an errno, or MUST_WAIT if a blocking connect would still be waiting. Never waits.
 * Where Landlock guards the Unix sockets, what is not redirected is LEFT_TO_KERNEL. */
int try_connect(int listener, struct attempt *attempt, uint64_t now, const struct records *setup);

/* Keeps an outcome that its caller missed, for when it repeats the call. */
void keep_outcome(const struct attempt *attempt, int error);

/* These only learn from the call. The kernel then carries it out. */
void note_bind(const struct seccomp_notif *call);
void note_listen(const struct seccomp_notif *call);

/* The same two calls under the guard, after those. The first returns LEFT_TO_KERNEL or its answer. */
int prepare_lent_bind(const struct seccomp_notif *call, const struct records *setup);
void prepare_lent_listen(const struct seccomp_notif *call, const struct records *setup);
