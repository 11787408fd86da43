#pragma once

#include "stage_two/view.h"

/* Checks bwrap's mounts, makes those that are left to stage two, and then checks every rule. */
void finish_view(const struct records *setup);

/* Whether a path shows the very file that the launcher opened, read-only if it should be. */
bool is_bound(const struct view *view, const struct record *bind);
