#pragma once

#include "stage_two/records.h"

/* Call this once, before any keeper is forked. `capable` says whether we hold CAP_SYS_PTRACE. */
void prepare_connector(const struct records *setup, bool capable);

/* Starts this keeper's connector, which must come before the filter does. Returns false if the
 * setup asks for none, or this host allows none. */
bool start_connector(void);

/* Gives it the filter's listener to serve from now on, or ends it if that is -1. */
void hand_to_connector(int listener);
