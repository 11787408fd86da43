#pragma once

#include "stage_two/records.h"

/* Makes the seals, pins and masks that were left to stage two. Needs CAP_SYS_ADMIN if any. */
void apply_mounts(struct records *setup);

/* The first path that is not mounted as the launcher planned, or NULL. */
const char *find_wrong_mount(const struct records *setup);
