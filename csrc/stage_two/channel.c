#include "stage_two/channel.h"

#include "core/syscalls.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

enum { MAX_TEXT = PATH_MAX + 128, EXIT_SANDBOX_FAILED = 125 };

void send_packet(int channel, const void *bytes, size_t length, int fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec content = {(void *)bytes, length};
    struct msghdr message = {.msg_iov = &content, .msg_iovlen = 1};

    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        rights->cmsg_len = CMSG_LEN(sizeof fd);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }
    if (sendmsg(channel, &message, MSG_NOSIGNAL) >= 0)
        return;
    /* The launcher waits for this packet, so it gets it without the descriptor, or gets an end. */
    if (fd >= 0)
        send_packet(channel, bytes, length, -1);
    else
        shutdown(channel, SHUT_RDWR);
}

void send_event(struct sbx_header header, const char *text, size_t length, int fd)
{
    char packet[sizeof header + MAX_TEXT];

    if (length > MAX_TEXT)
        length = MAX_TEXT;
    memcpy(packet, &header, sizeof header);
    if (text)
        memcpy(packet + sizeof header, text, length);
    send_packet(SBX_CHANNEL_FD, packet, sizeof header + length, fd);
}

bool receive_request(struct request *request)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof request->fds)];
    struct iovec content[] = {
        {&request->header, sizeof request->header}, {request->text, sizeof request->text}};
    struct msghdr message = {
        .msg_iov = content,
        .msg_iovlen = 2,
        .msg_control = control,
        .msg_controllen = CMSG_LEN(sizeof request->fds),
    };

    request->fd_count = 0;
    ssize_t length = recvmsg(SBX_CHANNEL_FD, &message, MSG_CMSG_CLOEXEC);
    if (length < (ssize_t)sizeof request->header || (message.msg_flags & MSG_TRUNC))
        return false;
    request->text_length = (size_t)length - sizeof request->header;
    request->lost_fds = message.msg_flags & MSG_CTRUNC;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    if (rights && rights->cmsg_type == SCM_RIGHTS) {
        request->fd_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(request->fds, CMSG_DATA(rights), request->fd_count * sizeof(int));
    }
    return true;
}

void close_request(struct request *request)
{
    while (request->fd_count > 0)
        close_if_open(&request->fds[--request->fd_count]);
}

noreturn void fail(const char *step, const char *path)
{
    int error = errno;
    char text[MAX_TEXT];
    int length = snprintf(text, sizeof text, "%s%c%s", step, '\0', path ? path : "");

    send_event((struct sbx_header){SBX_FAILED, {error}}, text, (size_t)length, -1);
    _exit(EXIT_SANDBOX_FAILED);
}

void close_if_open(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

int close_between(unsigned first, unsigned last)
{
    return first > last ? 0 : (int)syscall(NR_CLOSE_RANGE, first, last, 0);
}
