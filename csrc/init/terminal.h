#pragma once

#include "init/records.h"

/* Makes a pty our controlling terminal if asked to, hands its master to the launcher, and
 * returns the command's side, or -1. */
int open_terminal(const struct records *setup);
