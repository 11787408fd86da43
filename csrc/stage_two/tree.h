#pragma once

#include "core/core.h"

#include <sys/types.h>

struct pids {
    pid_t *items;
    size_t count, capacity;
};

bool add_pid(struct pids *pids, pid_t pid);
bool remove_pid(struct pids *pids, pid_t pid);

bool is_thread_of(pid_t process, pid_t thread);

/* Returns `root` and what /proc shows below it, parents first, or nothing if /proc is empty.
 * The caller frees the items. */
struct pids find_descendants(pid_t root);

/* Signals everything below this process, except the `spared` children and what is below them.
 * `spared` may be NULL. A process that is forking may be missed, so killing means calling this
 * again whenever a child has died. */
void signal_descendants(int signal, const struct pids *spared);

bool has_children(void);

/* Kills and reaps everything below this process. */
void end_everything(void);
