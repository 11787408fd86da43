#pragma once

#include "stage_two/view.h"

/* Mounts the overlays in the staging folder, and moves what is staged into place. A move to / makes
 * that the root. It needs CAP_SYS_ADMIN, and an overlay the capabilities of a file's owner too. */
void assemble_view(const struct records *setup);

/* Some records hold two texts, one after the other. This copies the first and returns the second. */
const char *split_record(const struct record *record, char first[static PATH_MAX]);
