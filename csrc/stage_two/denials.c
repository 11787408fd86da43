/* The filter sends us only calls that are already denied. Nothing is decided here, so nothing
 * that the command changes in its memory meanwhile can matter. */
#include "stage_two/denials.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

/* Keeps the arguments that tell one denial from another, and nothing that a command could
 * vary in order to fill the list. */
static struct sbx_header summarise(const struct seccomp_data *call)
{
    struct sbx_header event = {SBX_DENIED, {call->nr}};
    uint32_t family = (uint32_t)call->args[0];

    if (call->nr == SYS_ioctl)
        event.number[2] = (int32_t)call->args[1];
    if (call->nr == SYS_socket && family < AF_MAX)
        event.number[1] = (int32_t)family;
    if (call->nr == SYS_socketpair && (family == AF_UNIX || family == AF_VSOCK))
        event.number[1] = (int32_t)family;
    return event;
}

static void report_once(struct denials *denials, struct sbx_header event)
{
    for (size_t i = 0; i < denials->count; i++)
        if (memcmp(&denials->seen[i], &event, sizeof event) == 0)
            return;
    if (denials->count < MAX_DENIALS) {
        denials->seen[denials->count++] = event;
        send_event(event, NULL, 0, -1);
    }
}

void refuse_call(int listener, struct denials *denials)
{
    struct seccomp_notif call = {0};

    /* Either step fails harmlessly if a signal has taken the caller away. */
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    if (denials)
        report_once(denials, summarise(&call.data));
    struct seccomp_notif_resp answer = {.id = call.id, .error = -EPERM};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}
