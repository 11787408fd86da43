/* What stands in for namespaces where none can be had. */
#pragma once

#include "stage_two/records.h"

#include <linux/seccomp.h>
#include <sys/types.h>

/* Call this once, before any supervisor is forked. */
void prepare_guard(const struct records *setup);

bool has_guard(void);

/* Forks a process that runs only our own code, and whose calls are therefore not judged. */
pid_t fork_trusted(void);

/* Answers a call on the listener thread. Returns false if it is not one of the guard's. */
bool serve_guarded_call(int listener, const struct seccomp_notif *call);
