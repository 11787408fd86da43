/* Finding a command's processes. We are PID 1 or a subreaper, so that neither setsid nor a
 * double fork takes one out from under us. */
#include "stage_two/tree.h"

#include "stage_two/channel.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FEW_PIDS = 1 << 15, ALL_PIDS = 1 << 22 };

bool add_pid(struct pids *pids, pid_t pid)
{
    if (pids->count == pids->capacity) {
        size_t capacity = pids->capacity * 2 + 64;
        pid_t *items = realloc(pids->items, capacity * sizeof *items);
        if (!items)
            return false;
        pids->items = items;
        pids->capacity = capacity;
    }
    pids->items[pids->count++] = pid;
    return true;
}

static pid_t *find_pid(const struct pids *pids, pid_t pid)
{
    for (size_t i = 0; pids && i < pids->count; i++)
        if (pids->items[i] == pid)
            return &pids->items[i];
    return NULL;
}

bool remove_pid(struct pids *pids, pid_t pid)
{
    pid_t *place = find_pid(pids, pid);

    if (place)
        *place = pids->items[--pids->count];
    return place != NULL;
}

bool is_thread_of(pid_t process, pid_t thread)
{
    return syscall(SYS_tgkill, process, thread, 0) == 0;
}

static pid_t parent_of(pid_t pid)
{
    char path[32], line[256];

    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, line, sizeof line - 1);
    if (length <= 0)
        return 0;
    line[length] = '\0';
    /* "pid (name) S parent ...", where the process chooses its name, brackets and all. */
    const char *name_end = strrchr(line, ')');
    return name_end && strlen(name_end) > 4 ? atoi(name_end + 4) : 0;
}

static void list_processes(struct pids *pids, struct pids *parents)
{
    DIR *proc = opendir("/proc");

    if (!proc)
        return;
    for (struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = atoi(entry->d_name);
        if (pid > 0 && !(add_pid(pids, pid) && add_pid(parents, parent_of(pid))))
            break;
    }
    closedir(proc);
}

/* A PID namespace counts up from 1, so the next pid says how many have been used. */
static pid_t highest_likely_pid(void)
{
    pid_t pid = fork();

    if (pid == 0)
        _exit(0);
    if (pid < 0)
        return ALL_PIDS;
    waitpid(pid, NULL, 0);
    return pid > FEW_PIDS ? pid : FEW_PIDS;
}

/* Without /proc, our children and our session are all that can be found. */
static void signal_blindly(int signal, const struct pids *spared)
{
    pid_t self = getpid(), last = highest_likely_pid();
    siginfo_t info;

    for (pid_t pid = 2; pid <= last; pid++) {
        pid_t session = getsid(pid);
        if (session < 0 || is_thread_of(self, pid) || find_pid(spared, pid))
            continue;
        if (session == self || waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0)
            kill(pid, signal);
    }
}

struct pids find_descendants(pid_t root, const struct pids *spared)
{
    struct pids pids = {0}, parents = {0}, found = {0};

    list_processes(&pids, &parents);
    if (parents.count > 0)
        add_pid(&found, root);
    for (size_t next = 0; next < found.count; next++) {
        for (size_t i = 0; i < parents.count; i++) {
            if (parents.items[i] != found.items[next] || find_pid(spared, pids.items[i]))
                continue;
            parents.items[i] = -1;
            add_pid(&found, pids.items[i]);
        }
    }
    free(pids.items);
    free(parents.items);
    return found;
}

void signal_descendants(int signal, const struct pids *spared)
{
    if (getpid() == 1 && !spared) {
        kill(-1, signal);
        return;
    }
    struct pids found = find_descendants(getpid(), spared);
    if (found.count == 0)
        signal_blindly(signal, spared);
    for (size_t i = 1; i < found.count; i++)
        kill(found.items[i], signal);
    free(found.items);
}
