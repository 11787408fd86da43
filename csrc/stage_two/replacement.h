/* New content for a file, which takes the old one's place only once all of it is written. */
#pragma once

#include <limits.h>

struct replacement {
    int fd;  /* where the content goes, or -1 */
    int old; /* the present file, open for writing, or -1 */
    int mode;
    char path[PATH_MAX], temporary[PATH_MAX]; /* the second is empty if `fd` has no name */
};

/* It takes `old` over. `mode` is -1 to keep the file's own. These fail with -1 and errno. */
int begin_replacement(struct replacement *it, const char *path, int old, int mode);
int finish_replacement(struct replacement *it);

/* Leaves the file as it is, unless the replacement has been finished. */
void drop_replacement(struct replacement *it);
