#pragma once

#include "stage_two/view.h"

/* Hand the mount watcher the view, and later wait until it is watching. */
void brief_mount_watcher(int line, const struct view *view, const struct identity *pins, size_t count);
void wait_for_mount_watcher(int line);
