#pragma once

#include "stage_two/records.h"

/* Starts this supervisor's listener thread, which must come before the filter does. Returns false
 * if the setup asks for no reports, or needs a connector that this host does not allow. */
bool start_listener_thread(const struct records *setup);

/* Gives it the filter's listener to serve from now on, or ends it if that is -1. */
void serve_filter(int listener);
