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
enum { PARENT_FIELD = 4, STARTED_FIELD = 22 }; /* of /proc/PID/stat */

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

struct process {
    pid_t pid, parent;
    unsigned long long started; /* in ticks since the boot. With the pid, it names one process */
};

struct processes {
    struct process *items;
    size_t count;
};

static int open_process(pid_t pid)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%d", pid);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static bool read_process(int folder, struct process *process)
{
    char line[1024];
    AUTO_CLOSE int fd = openat(folder, "stat", O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, line, sizeof line - 1);

    if (length <= 0)
        return false;
    line[length] = '\0';
    /* "pid (name) S parent ...", where the process chooses its name, brackets and all. */
    const char *field = strrchr(line, ')');
    for (int number = 3; field && (field = strchr(field + 1, ' ')); number++) {
        if (number == PARENT_FIELD)
            process->parent = atoi(field);
        if (number == STARTED_FIELD) {
            process->started = strtoull(field, NULL, 10);
            return true;
        }
    }
    return false;
}

static struct processes list_processes(void)
{
    struct processes all = {0};
    size_t capacity = 0;
    DIR *proc = opendir("/proc");

    for (struct dirent *entry; proc && (entry = readdir(proc));) {
        struct process process = {.pid = atoi(entry->d_name)};
        AUTO_CLOSE int folder = process.pid > 0 ? open_process(process.pid) : -1;

        if (folder < 0 || !read_process(folder, &process))
            continue;
        if (all.count == capacity) {
            struct process *items = realloc(all.items, (capacity += 256) * sizeof *items);
            if (!items)
                break;
            all.items = items;
        }
        all.items[all.count++] = process;
    }
    if (proc)
        closedir(proc);
    return all;
}

static void move_to_front(struct processes *all, size_t place, size_t *front)
{
    struct process moved = all->items[place];

    all->items[place] = all->items[*front];
    all->items[(*front)++] = moved;
}

/* Returns `root` and all below it, parents first. A process that is older than its parent is the
 * child of an earlier holder of that pid. */
static struct processes list_tree(pid_t root, const struct pids *spared)
{
    struct processes all = list_processes();
    size_t found = 0;

    for (size_t i = 0; i < all.count && found == 0; i++)
        if (all.items[i].pid == root)
            move_to_front(&all, i, &found);
    for (size_t next = 0; next < found; next++)
        for (size_t i = found; i < all.count; i++)
            if (all.items[i].parent == all.items[next].pid &&
                all.items[i].started >= all.items[next].started &&
                !find_pid(spared, all.items[i].pid))
                move_to_front(&all, i, &found);
    all.count = found;
    return all;
}

struct pids find_descendants(pid_t root)
{
    struct processes tree = list_tree(root, NULL);
    struct pids pids = {0};

    for (size_t i = 0; i < tree.count; i++)
        add_pid(&pids, tree.items[i].pid);
    free(tree.items);
    return pids;
}

/* Its pid may be another's by now. The open folder stays with one process. */
static void signal_process(const struct process *listed, int signal)
{
    AUTO_CLOSE int folder = open_process(listed->pid);
    struct process now;

    if (folder >= 0 && read_process(folder, &now) && now.started == listed->started)
        sbx_signal_process(folder, signal);
}

/* Pids count up, so ours lie below the next one, unless the count has started again. */
static pid_t highest_likely_pid(void)
{
    pid_t pid = fork();

    if (pid == 0)
        _exit(0);
    if (pid < 0)
        return ALL_PIDS;
    waitpid(pid, NULL, 0);
    return pid < getpid() ? ALL_PIDS : pid > FEW_PIDS ? pid : FEW_PIDS;
}

/* Without /proc, our children and our session are all that can be found. Trying every pid is slow,
 * so the unlikely ones are tried only while we have a child that has not been found. */
static void signal_blindly(int signal, const struct pids *spared)
{
    pid_t self = getpid(), likely = highest_likely_pid();
    bool misses_a_child = has_children();
    siginfo_t info;

    for (pid_t pid = 2; pid <= (misses_a_child ? ALL_PIDS : likely); pid++) {
        if (getsid(pid) < 0 || pid == self || find_pid(spared, pid))
            continue;
        /* It is opened before it is examined, so a later holder of the pid gets no signal. */
        AUTO_CLOSE int process = sbx_pidfd_open(pid);
        bool is_child = waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
        if (is_child)
            kill(pid, signal); /* its pid stays its own until we reap it */
        else if (process >= 0 && getsid(pid) == self)
            sbx_signal_process(process, signal);
        misses_a_child &= !is_child || pid > likely;
    }
}

void signal_descendants(int signal, const struct pids *spared)
{
    if (getpid() == 1 && !spared) {
        kill(-1, signal);
        return;
    }
    struct processes tree = list_tree(getpid(), spared);
    if (tree.count == 0)
        signal_blindly(signal, spared);
    for (size_t i = 1; i < tree.count; i++) {
        if (tree.items[i].parent == getpid())
            kill(tree.items[i].pid, signal); /* its pid stays its own until we reap it */
        else
            signal_process(&tree.items[i], signal);
    }
    free(tree.items);
}

bool has_children(void)
{
    siginfo_t info;

    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

void end_everything(void)
{
    while (has_children()) {
        signal_descendants(SIGKILL, NULL);
        waitpid(-1, NULL, __WALL);
        while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
            continue;
    }
}
