/* A container refuses namespaces, and Landlock alone leaves modes, addresses and, on older kernels,
 * signals open. There the filter sends those calls to the listener thread, and this file hands each
 * to its judge.
 *
 * One rule holds for all of them. A call goes on in the kernel only if it is safe whatever its
 * memory and its descriptors turn into. Any other is carried out here, on our own copies. */
#include "stage_two/guard.h"

#include "core/syscalls.h"
#include "stage_two/caller.h"
#include "stage_two/channel.h"
#include "stage_two/denials.h"
#include "stage_two/file_changes.h"
#include "stage_two/lent_sockets.h"
#include "stage_two/own_servers.h"
#include "stage_two/signal_calls.h"

#include <errno.h>
#include <pthread.h>

static const struct records *guarded; /* the setup, or NULL if it asks for no guard */
static pid_t first_process;

static struct {
    pthread_mutex_t lock;
    pid_t pid;
    int pidfd; /* tells it from a later holder of its pid */
} trusted = {PTHREAD_MUTEX_INITIALIZER, 0, -1};

void prepare_guard(const struct records *setup)
{
    if (!find_record(setup, GUARD))
        return;
    guarded = setup;
    first_process = getpid();
    do_without_pidfd_getfd(copy_lent_socket);
    if (find_record(setup, SHARED_LOOPBACK))
        prepare_own_servers();
}

bool has_guard(void)
{
    return guarded != NULL;
}

pid_t fork_trusted(void)
{
    pthread_mutex_lock(&trusted.lock);
    pid_t pid = fork();
    if (pid > 0 && guarded) {
        close_if_open(&trusted.pidfd);
        trusted.pid = pid;
        trusted.pidfd = sbx_pidfd_open(pid);
    }
    pthread_mutex_unlock(&trusted.lock);
    return pid;
}

static bool is_trusted(pid_t caller)
{
    pthread_mutex_lock(&trusted.lock);
    bool is_ours = caller == trusted.pid && sbx_signal_process(trusted.pidfd, 0) == 0;
    pthread_mutex_unlock(&trusted.lock);
    return is_ours || caller == getpid();
}

bool serve_guarded_call(int listener, const struct seccomp_notif *call)
{
    int number = call->data.nr, error;
    /* What these act on lies in memory, or behind a descriptor. Programs do without them. */
    bool is_opaque = number == NR_OPENAT2 || number == SYS_pidfd_send_signal;

    if (!guarded || !(is_opaque || is_file_change(number) || is_signal_call(number)))
        return guarded && lend_socket(listener, call, guarded);
    if (is_trusted((pid_t)call->pid))
        let_through(listener, call);
    else if (is_opaque)
        answer_call(listener, call, ENOSYS);
    else if (is_file_change(number))
        answer_call(listener, call, change_file(call, guarded));
    else if ((error = judge_signal(call, first_process)))
        answer_call(listener, call, error);
    else
        let_through(listener, call);
    return true;
}
