/* Through /proc/self/fd, the read end of a pipe can be opened again for writing, and no mount or
 * Landlock rule applies to that. A command could so add lines to a script or a protocol that its
 * caller is reading from stdin. It gets a pipe of its own instead. Bytes are copied there a page at
 * a time and leave the caller's pipe only once they are read, so that the rest stays for others. */
#include "stage_two/feed.h"

#include "stage_two/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LARGEST_PAGE = 64 << 10 };

int open_feed(struct feed *feed, int *stream, struct pollfd *watched)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *feed = (struct feed){*stream, ends[1], 0};
    *stream = ends[0];
    *watched = (struct pollfd){feed->source, POLLIN, 0};
    /* With room for one page, "writable" means "read to the end". */
    return fcntl(feed->sink, F_SETPIPE_SZ, 1);
}

/* Unlike read, this can be told not to wait without changing the caller's descriptor. */
static void consume(struct feed *feed, size_t length)
{
    static char discarded[LARGEST_PAGE];

    if (length > 0)
        vmsplice(feed->source, &(struct iovec){discarded, length}, 1, SPLICE_F_NONBLOCK);
    feed->offered = 0;
}

void serve_feed(struct feed *feed, struct pollfd *watched)
{
    bool sink_is_ready = watched->fd == feed->sink;

    if (sink_is_ready && (watched->revents & POLLERR)) {
        close_feed(feed, watched);
        return;
    }
    consume(feed, feed->offered);
    ssize_t length = tee(feed->source, feed->sink, LARGEST_PAGE, SPLICE_F_NONBLOCK);
    if (length == 0 || (length < 0 && errno != EAGAIN)) {
        close_feed(feed, watched);
    } else if (length < 0 && sink_is_ready) {
        *watched = (struct pollfd){feed->source, POLLIN, 0};
    } else {
        feed->offered = length > 0 ? (size_t)length : 0;
        *watched = (struct pollfd){feed->sink, POLLOUT, 0};
    }
}

void close_feed(struct feed *feed, struct pollfd *watched)
{
    int unread;

    if (feed->offered && ioctl(feed->sink, FIONREAD, &unread) == 0 && (size_t)unread < feed->offered)
        consume(feed, feed->offered - (size_t)unread);
    close_if_open(&feed->source);
    close_if_open(&feed->sink);
    *feed = (struct feed){-1, -1, 0};
    *watched = (struct pollfd){.fd = -1};
}
