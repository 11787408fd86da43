/* The pty is made in here, from the sandbox's own devpts, so that its name means something to
 * the command. We lead the session, and the command gets a process group beside ours: the kernel
 * would not let Ctrl-Z stop a group that has no parent in its session. */
#include "init/terminal.h"

#include "init/channel.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>

int open_terminal(const struct records *setup)
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;

    if (!find_record(setup, TERMINAL))
        return -1;
    AUTO_CLOSE int master = (int)must(open("/dev/ptmx", flags), "open", "/dev/ptmx");
    must(unlockpt(master), "unlock the terminal", NULL);
    int terminal = (int)must(ioctl(master, TIOCGPTPEER, flags), "open the terminal", NULL);
    must(ioctl(terminal, TIOCSCTTY, 0), "take the terminal", NULL);
    send_event((struct sbx_header){.kind = SBX_TERMINAL}, NULL, 0, master);
    return terminal;
}
