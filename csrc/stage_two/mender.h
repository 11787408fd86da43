#pragma once

#include "stage_two/view.h"

/* Stage two's side: hand the mender the view, and later wait until it is watching. */
void brief_mender(int line, const struct view *view, const struct identity *pins, size_t count);
void wait_for_mender(int line);

int run_mender(void);
