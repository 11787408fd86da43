/* The changes to a file that Landlock does not see: its mode, owner, times and extended attributes,
 * and before Linux 6.2 its length. */
#pragma once

#include "stage_two/records.h"

#include <linux/seccomp.h>

bool is_file_change(int number);

/* Makes the change if the file lies in a writable place. Returns 0 or an errno. */
int change_file(const struct seccomp_notif *call, const struct records *setup);
