/* The private line to the launcher, which is descriptor SBX_CHANNEL_FD in every role. */
#pragma once

#include "core/core.h"

#include <stdnoreturn.h>

struct request {
    struct sbx_header header;
    int fds[SBX_MAX_PASSED_FDS + 1];
    size_t fd_count;
    bool lost_fds; /* we had no room for all of them */
    char text[SBX_MAX_REQUEST_TEXT];
    size_t text_length;
};

#define SEND(kind, ...) send_event((struct sbx_header){kind, {__VA_ARGS__}}, NULL, 0, -1)

/* A launcher that has gone is noticed by whoever polls the channel, so these do not fail. */
void send_event(struct sbx_header header, const char *text, size_t length, int fd);
void send_packet(int channel, const void *bytes, size_t length, int fd);

/* False once the launcher has closed its end. */
bool receive_request(struct request *request);
void close_request(struct request *request);

/* Reports the step with errno, and exits. `path` may be NULL. */
noreturn void fail(const char *step, const char *path);

static inline long must(long result, const char *step, const char *path)
{
    if (result < 0)
        fail(step, path);
    return result;
}

void close_if_open(const int *fd);
#define AUTO_CLOSE __attribute__((cleanup(close_if_open)))

int close_between(unsigned first, unsigned last);
