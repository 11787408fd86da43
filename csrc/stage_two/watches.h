/* Noticing that the host has changed a name on the way to a rule. */
#pragma once

#include "stage_two/view.h"

/* Returns a descriptor that becomes readable when something may have changed, or -1. */
int start_watching(void);

void watch_path(const struct view *view, const char *path);
void drop_watches(void);

/* Returns a path that is not what it was when it was watched, or NULL. */
const char *find_change(const struct view *view);

/* Whether some folder could not be watched, so that `find_change` must be called on a timer. */
bool is_blind(void);
