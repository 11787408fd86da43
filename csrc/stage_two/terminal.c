/* A command's terminal. The supervisor leads the session, and the command gets a process group beside
 * the supervisor's: the kernel would not let Ctrl-Z stop a group that has no parent in its session. */
#include "stage_two/terminal.h"

#include "stage_two/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>

void hand_over_pty(void)
{
    /* Not /dev/ptmx, which is a symlink that an earlier command could have replaced. */
    AUTO_CLOSE int master = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);

    send_event((struct sbx_header){SBX_PTY, {master < 0 ? errno : EMFILE}}, NULL, 0, master);
}

bool take_terminal(const struct records *command, const struct request *request, int *terminal)
{
    const struct record *record = find_record(command, TERMINAL);

    if (!record)
        return true;
    errno = EPROTO;
    if (record->number[0] >= request->fd_count)
        return false;
    *terminal = fcntl(request->fds[record->number[0]], F_DUPFD_CLOEXEC, 0);
    return *terminal >= 0 && ioctl(*terminal, TIOCSCTTY, 0) == 0;
}
