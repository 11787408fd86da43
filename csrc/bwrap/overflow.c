/* Lets the bundled bwrap start where /proc is mounted with subset=pid, and so has no /proc/sys.
 * bubblewrap insists on reading the overflow ids there, though no option of ours uses them. */

#include "config.h"

#undef openat

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

static int kernels_default(void)
{
    static const char NOBODY[] = "65534\n";
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    ssize_t written = write(ends[1], NOBODY, strlen(NOBODY));
    close(ends[1]);
    if (written > 0)
        return ends[0];
    close(ends[0]);
    return -1;
}

int openat_or_overflow_id(int folder, const char *path, int flags, ...)
{
    mode_t mode = 0;

    if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list rest;
        va_start(rest, flags);
        mode = va_arg(rest, mode_t);
        va_end(rest);
    }
    int fd = openat(folder, path, flags, mode);
    if (fd < 0 && errno == ENOENT &&
        (strcmp(path, "/proc/sys/kernel/overflowuid") == 0 ||
         strcmp(path, "/proc/sys/kernel/overflowgid") == 0))
        return kernels_default();
    return fd;
}
