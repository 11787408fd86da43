#pragma once

#include "core/core.h"

/* Few enough that a launcher which is not reading never fills the channel and stalls us. */
enum { MAX_DENIALS = 64 };

struct denials {
    struct sbx_header seen[MAX_DENIALS];
    size_t count;
};

/* Fails one waiting call with EPERM, and reports it if it is new. `denials` may be NULL. */
void refuse_call(int listener, struct denials *denials);
