/* The target is in a register, so the kernel may carry the call out once it has been judged. If the
 * target ends in between, its pid is given out again only after all the others have been. */
#include "stage_two/signal_calls.h"

#include "core/syscalls.h"
#include "stage_two/caller.h"
#include "stage_two/tree.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>

enum { MOST_STEPS = 4096 };

bool is_signal_call(int number)
{
    return number == SYS_kill || number == SYS_tkill || number == SYS_tgkill ||
           number == SYS_rt_sigqueueinfo || number == SYS_rt_tgsigqueueinfo || number == SYS_fcntl;
}

static bool is_below(pid_t root, pid_t target)
{
    pid_t pid = target;

    for (int step = 0; step < MOST_STEPS; step++) {
        pid_t parent = process_status(pid, "PPid");

        if (parent == root)
            return true;
        if (parent == 0 || (parent < 0 && pid == target))
            return false;
        pid = parent < 0 ? target : parent; /* an ancestor has just ended, so start again */
    }
    return false;
}

/* A group lies within one session, and stage two leads a session of its own. So if one member is
 * the sandbox's, all are. */
static bool is_own_group(pid_t root, pid_t group)
{
    if (getpgid(group) == group)
        return is_below(root, group);
    struct pids below = find_descendants(root);
    bool found = false;

    for (size_t i = 1; i < below.count && !found; i++)
        found = getpgid(below.items[i]) == group;
    free(below.items);
    return found;
}

int judge_signal(const struct seccomp_notif *call, pid_t root)
{
    /* The filter sends only F_SETOWN here, which names who gets a descriptor's signals. */
    pid_t target = (pid_t)call->data.args[call->data.nr == SYS_fcntl ? 2 : 0];

    if (target == 0) /* the caller's own group, or nobody */
        return 0;
    if (target == -1 || target == INT_MIN)
        return EPERM;
    if (target > 0 ? is_thread_of(target, (pid_t)call->pid) || is_below(root, target)
                   : is_own_group(root, -target))
        return 0;
    return kill(target, 0) < 0 ? errno : EPERM;
}
