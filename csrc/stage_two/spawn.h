#pragma once

#include "stage_two/records.h"

#include <sys/types.h>

struct command {
    const struct records *limits, *records;
    const int *fds; /* one for each stream that comes FROM_LAUNCHER */
    size_t fd_count;
    int terminal;
};

/* Returns the command's pid, or -1 after telling the launcher why it did not start. */
pid_t spawn(const struct command *command);
