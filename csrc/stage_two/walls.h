#pragma once

#include "stage_two/records.h"

/* Capabilities, no_new_privs and Landlock. A capability that the connector needs stays. */
void restrict_self(const struct records *setup);

/* Drops that one too, from this thread, and puts the thread under the filter. Returns the
 * descriptor on which denied calls arrive, or -1 if they fail unreported. */
int install_filter(const struct records *setup, bool can_listen);
