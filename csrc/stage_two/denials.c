/* Only a call's registers are read here, so nothing that the command changes in its memory
 * meanwhile can matter. */
#include "stage_two/denials.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"
#include "stage_two/tree.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SOCKET_TYPE_MASK = 0xF };

struct denial {
    struct sbx_header event;
    char target[MAX_TARGET];
};

static struct {
    pthread_mutex_t lock;
    bool on;
    size_t count;
} reports = {.lock = PTHREAD_MUTEX_INITIALIZER};

void report_denials(bool on)
{
    pthread_mutex_lock(&reports.lock);
    reports.on = on;
    reports.count = 0;
    pthread_mutex_unlock(&reports.lock);
}

static void report_once(struct sbx_header event, const char *target, size_t length)
{
    static struct denial seen[MAX_DENIALS];
    struct denial denial = {.event = event};
    size_t place = 0;

    if (length > sizeof denial.target)
        length = sizeof denial.target;
    memcpy(denial.target, target, length);
    pthread_mutex_lock(&reports.lock);
    while (place < reports.count && memcmp(&seen[place], &denial, sizeof denial) != 0)
        place++;
    if (reports.on && place == reports.count && place < MAX_DENIALS) {
        seen[reports.count++] = denial;
        send_event(event, target, length, -1);
    }
    pthread_mutex_unlock(&reports.lock);
}

void report_closed_socket(const char *name, size_t length)
{
    report_once((struct sbx_header){SBX_DENIED, {SYS_connect}}, name, length);
}

/* Keeps the arguments that tell one denial from another, and nothing that a command could
 * vary in order to fill the list. */
static struct sbx_header summarise(const struct seccomp_data *call)
{
    struct sbx_header event = {SBX_DENIED, {call->nr}};
    uint32_t family = (uint32_t)call->args[0], type = call->args[1] & SOCKET_TYPE_MASK;

    if (call->nr == SYS_ioctl)
        event.number[2] = (int32_t)call->args[1];
    if (call->nr == SYS_socket && family < AF_MAX)
        event.number[1] = (int32_t)family;
    if (call->nr == SYS_socketpair && (family == AF_UNIX || family == AF_VSOCK))
        event.number[1] = (int32_t)family;
    if (event.number[1] == AF_UNIX && type != SOCK_STREAM && type != SOCK_SEQPACKET)
        event.number[2] = SOCK_DGRAM;
    return event;
}

bool receive_call(int listener, struct seccomp_notif *call)
{
    *call = (struct seccomp_notif){0};
    return ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, call) == 0;
}

bool answer_call(int listener, const struct seccomp_notif *call, int error)
{
    struct seccomp_notif_resp answer = {.id = call->id, .error = -error};

    return TEMP_FAILURE_RETRY(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer)) == 0;
}

void let_through(int listener, const struct seccomp_notif *call)
{
    struct seccomp_notif_resp answer = {.id = call->id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};

    TEMP_FAILURE_RETRY(ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer));
}

/* The caller's own pid cannot become another's while it waits. In a cold sandbox, where we are
 * PID 1, every pid but those of our own threads is the command's. */
static bool is_the_commands(pid_t pid, pid_t caller)
{
    return pid == caller || is_thread_of(pid, caller) || (getpid() == 1 && !is_thread_of(1, pid));
}

void judge_call(int listener, const struct seccomp_notif *call)
{
    if (call->data.nr == SYS_prlimit64 &&
        is_the_commands((pid_t)call->data.args[0], (pid_t)call->pid)) {
        let_through(listener, call);
    } else {
        report_once(summarise(&call->data), "", 0);
        answer_call(listener, call, EPERM);
    }
}
