/*
 * What bubblewrap's meson build would generate, with SELinux off and no assumption about the
 * kernel's version. The build defines BUBBLEWRAP_VERSION from its record.
 */
#pragma once

#define PACKAGE_STRING "bubblewrap " BUBBLEWRAP_VERSION

/* bubblewrap uses PATH_MAX, which glibc's other headers bring in and musl's do not. */
#include <limits.h>

/* See overflow.c. The header comes first, so that its own declaration keeps its name. */
#include <fcntl.h>
int openat_or_overflow_id(int folder, const char *path, int flags, ...);
#define openat openat_or_overflow_id
