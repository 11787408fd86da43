/* What stage two does once the sandbox stands. Both return an exit status. */
#pragma once

#include "stage_two/records.h"

struct sandbox {
    const struct records *setup;
    int signals; /* a signalfd */
    int dialer;  /* or -1 */
};

int run_supervisor(struct sandbox sandbox);
int run_pool(struct sandbox sandbox);
