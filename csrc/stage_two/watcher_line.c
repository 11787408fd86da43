/* Stage two's side of the line to the mount watcher. */
#include "stage_two/watcher_line.h"

#include "stage_two/channel.h"

#include <errno.h>
#include <unistd.h>

void brief_mount_watcher(int line, const struct view *seen, const struct identity *pinned, size_t count)
{
    AUTO_CLOSE int self = (int)must(sbx_pidfd_open(getpid()), "open a pidfd", NULL);
    AUTO_CLOSE int file = (int)must(sbx_memfd("pins"), "open a memory file", NULL);
    const int fds[] = {self, file, seen->root, seen->hidden_tmpfs};

    errno = ENOSPC;
    if (write(file, pinned, count * sizeof *pinned) != (ssize_t)(count * sizeof *pinned))
        fail("brief the mount watcher", NULL);
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        send_packet(line, "", 1, fds[i]);
}

void wait_for_mount_watcher(int line)
{
    int error = ECHILD;

    if (read(line, &error, sizeof error) != sizeof error || error) {
        errno = error;
        fail("have its rules watched", NULL);
    }
    close(line);
}
