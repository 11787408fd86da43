/* The thread of a supervisor that answers the calls which the filter sends to its listener.
 *
 * It starts before the filter is installed, and so is not under it: a thread that answered its own
 * filter would wait for itself for ever, if it made one of those calls. It has no process of its
 * own for a command to end, and the supervisor's timeouts do not wait for it. */
#include "stage_two/listener.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"
#include "stage_two/connector.h"
#include "stage_two/denials.h"
#include "stage_two/guard.h"

#include <linux/filter.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/ioctl.h>

/* From Linux 6.6: the caller and this thread take turns on one CPU, which is much quicker. */
#define SET_LISTENER_FLAGS _IOW('!', 4, uint64_t)
enum { WAKE_ON_SAME_CPU = 1 };

enum { STACK_SIZE = 256 << 10 };

static pthread_t thread;
static sem_t has_listener;
static int listener;

static void *serve_listener(void *unused)
{
    struct seccomp_notif call;
    struct timespec pause;

    while (sem_wait(&has_listener) < 0)
        continue;
    if (has_connector())
        start_connector(listener);
    while (listener >= 0) {
        if (retry_connects(&pause) &&
            ppoll(&(struct pollfd){listener, POLLIN, 0}, 1, &pause, NULL) <= 0)
            continue;
        if (receive_call(listener, &call) && !serve_guarded_call(listener, &call) &&
            !(has_connector() && serve_socket_call(&call)))
            judge_call(listener, &call);
    }
    return unused;
}

/* Older container runtimes refuse clone3 with EPERM, and libc goes on to clone only after ENOSYS. */
static void make_clone3_absent(void)
{
    const struct sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    must(sbx_seccomp_install(program, sizeof program / sizeof *program, 0),
         "start a thread", NULL);
}

bool start_listener_thread(const struct records *setup)
{
    pthread_attr_t small;

    /* The launcher infers the connector from the listener, so it is both or neither. */
    if (find_record(setup, CONNECTOR) ? !has_connector() : !find_record(setup, REPORT_DENIALS))
        return false;
    sem_init(&has_listener, 0, 0);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_SIZE);
    if ((errno = pthread_create(&thread, &small, serve_listener, NULL)) == EPERM) {
        make_clone3_absent();
        errno = pthread_create(&thread, &small, serve_listener, NULL);
    }
    if (errno)
        fail("start a thread", NULL);
    return true;
}

void serve_filter(int fd)
{
    listener = fd;
    ioctl(listener, SET_LISTENER_FLAGS, WAKE_ON_SAME_CPU);
    sem_post(&has_listener);
    if (listener < 0)
        pthread_join(thread, NULL);
}
