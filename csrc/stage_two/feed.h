#pragma once

#include <poll.h>
#include <stddef.h>

struct feed {
    int source, sink; /* -1 when there is no feed */
    size_t offered;   /* bytes that are in the sink, and still in the source too */
};

/* Takes `*stream` as the source, and puts the command's end in its place. Fails with -1. */
int open_feed(struct feed *feed, int *stream, struct pollfd *watched);
void serve_feed(struct feed *feed, struct pollfd *watched);
void close_feed(struct feed *feed, struct pollfd *watched);
