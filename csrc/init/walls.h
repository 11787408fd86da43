#pragma once

#include "init/records.h"

/* Capabilities, no_new_privs and Landlock. `terminal` is the command's, or -1. */
void restrict_self(const struct records *setup, int terminal);

/* Returns the descriptor on which denied calls arrive, or -1 if they fail unreported. */
int install_filter(const struct records *setup);
