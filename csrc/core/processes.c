/* What the launcher needs of processes and signals, and cannot count on Python for. Builds such as
 * conda-forge's are made against a libc whose posix_spawn cannot start a session. */
#include "core/core.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

_Static_assert(sizeof(struct sigaction) <= SBX_ACTION_SIZE, "a saved action must fit");

struct child {
    const char *program;
    char *const *arguments;
    int *descriptors, count;
    int error;
};

/* The child shares the launcher's memory, so no handler of the launcher's may run in it. An ignored
 * SIGCHLD would survive exec, and keep bwrap from waiting for its own child. */
static void reset_handlers(void)
{
    struct sigaction action;

    for (int signal = 1; signal < NSIG; signal++)
        if (sigaction(signal, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
            (action.sa_handler != SIG_IGN || signal == SIGCHLD))
            sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
}

static bool arrange_descriptors(int *descriptors, int count)
{
    /* A lower number would be overwritten before its turn, and the same one stay close-on-exec. */
    for (int target = 0; target < count; target++)
        if (descriptors[target] <= target &&
            (descriptors[target] = fcntl(descriptors[target], F_DUPFD_CLOEXEC, count)) < 0)
            return false;
    for (int target = 0; target < count; target++)
        if (dup2(descriptors[target], target) < 0)
            return false;
    return true;
}

/* bwrap refuses to run for an ordinary user who holds a capability, as a service may. It would take
 * them all from the command anyway. */
static void shed_ambient_capabilities(const struct child *child)
{
    if (strcmp(child->arguments[0], "bwrap") == 0)
        prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
}

static int become_program(void *argument)
{
    struct child *child = argument;
    sigset_t none;

    reset_handlers();
    shed_ambient_capabilities(child);
    sigemptyset(&none);
    if (setsid() >= 0 && arrange_descriptors(child->descriptors, child->count) &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execve(child->program, child->arguments, (char *[]){NULL});
    child->error = errno;
    return EXIT_FAILURE;
}

int sbx_spawn(const char *program, char *const arguments[], const int *descriptors, int count)
{
    enum { STACK_SIZE = 64 << 10 };
    size_t size = (size_t)count * sizeof *descriptors;
    char *memory = malloc(STACK_SIZE + size);
    sigset_t all, before;

    if (!memory)
        return -1;
    struct child child = {program, arguments, memcpy(memory + STACK_SIZE, descriptors, size), count, 0};
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = clone(become_program, memory + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD, &child);
    if (pid < 0)
        child.error = errno;
    else if (child.error)
        waitpid(pid, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(memory);
    errno = child.error;
    return child.error ? -1 : pid;
}

int sbx_save_action(int signal, void *saved)
{
    return sigaction(signal, NULL, saved);
}

int sbx_restore_action(int signal, const void *saved)
{
    return sigaction(signal, saved, NULL);
}
