#pragma once

#include "stage_two/records.h"

#include <linux/seccomp.h>
#include <time.h>

/* Call this once, before any supervisor is forked. `capable` says whether we hold CAP_SYS_PTRACE. */
void prepare_connector(const struct records *setup, bool capable);

/* False if the setup asks for none, or this host allows none. */
bool has_connector(void);

/* The rest is for the listener thread. This prepares that thread. */
void start_connector(int listener);

/* Answers a call, now or later. Returns false if it is not one of the connector's. */
bool serve_socket_call(const struct seccomp_notif *call);

/* Tries the waiting connects that are due. Returns false if nothing is waiting, and otherwise gives
 * the time until the next is due. */
bool retry_connects(struct timespec *pause);
