#pragma once

#include "stage_two/records.h"

/* Capabilities, no_new_privs and Landlock. */
void restrict_self(const struct records *setup);

/* Returns the descriptor on which denied calls arrive, or -1 if they fail unreported. */
int install_filter(const struct records *setup);
