/* PID 1 of a warm sandbox. It forks supervisors on request and runs no command itself. Commands have
 * the supervisors' uid and can kill or stop one, so it also ends whatever a lost supervisor was holding:
 * killing the supervisor is no way out of a timeout. */
#include "stage_two/channel.h"
#include "stage_two/network.h"
#include "stage_two/roles.h"
#include "stage_two/tree.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OWNER, CHANNEL, SIGNALS, DIALING, WATCHED };

static noreturn void become_supervisor(struct sandbox sandbox, int channel)
{
    if (dup2(channel, SBX_CHANNEL_FD) < 0)
        _exit(1);
    close(channel);
    close_if_open(&sandbox.dialer);
    sandbox.dialer = -1;
    must(setsid(), "start a session", NULL);
    _exit(run_supervisor(sandbox));
}

static bool serve_channel(struct sandbox sandbox, struct pids *supervisors)
{
    __attribute__((cleanup(close_request))) struct request request;

    if (!receive_request(&request))
        return false;
    if (request.header.kind != SBX_NEW_SUPERVISOR || request.fd_count != 1)
        return true;
    pid_t pid = fork();
    if (pid == 0)
        become_supervisor(sandbox, request.fds[0]);
    if (pid < 0)
        send_packet(request.fds[0], &(struct sbx_header){SBX_FAILED, {errno}},
                    sizeof(struct sbx_header), -1);
    else if (!add_pid(supervisors, pid))
        kill(pid, SIGKILL);
    return true;
}

static void reap(struct pids *supervisors)
{
    bool orphans = false;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (WIFSTOPPED(status))
            kill(pid, SIGKILL);
        else if (!remove_pid(supervisors, pid) || status != 0)
            orphans = true;
    }
    if (orphans)
        signal_descendants(SIGKILL, supervisors);
}

int run_pool(struct sandbox sandbox)
{
    static struct pids supervisors;
    struct signalfd_siginfo info;
    struct pollfd watched[WATCHED] = {
        [OWNER] = {SBX_OWNER_FD, POLLIN, 0},
        [CHANNEL] = {SBX_CHANNEL_FD, POLLIN, 0},
        [SIGNALS] = {sandbox.signals, POLLIN, 0},
        [DIALING] = {sandbox.dialer, POLLIN, 0},
    };

    must(prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper", NULL);
    SEND(SBX_READY, 0);
    while ((poll(watched, WATCHED, -1) >= 0 || errno == EINTR) && !watched[OWNER].revents) {
        if (watched[CHANNEL].revents && !serve_channel(sandbox, &supervisors))
            break;
        if (watched[SIGNALS].revents && read(sandbox.signals, &info, sizeof info) > 0)
            reap(&supervisors);
        if (watched[DIALING].revents && !serve_dialer(sandbox.dialer))
            watched[DIALING].fd = -1;
    }
    end_everything();
    return 0;
}
