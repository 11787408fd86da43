/* This uses dnotify. A user has only 128 instances of inotify, which editors need too, and closing
 * one takes longer than a whole launch. */
#include "stage_two/watches.h"

#include "stage_two/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

enum { UNWATCHED = -1, UNWATCHABLE = -2, SPARE_DESCRIPTORS = 16 };

/* One part of a path. A folder is watched once a part below it is known. */
struct part {
    struct part *next, *parent;
    struct identity seen;
    int fd;
    bool is_stirred, is_polled;
    char *path;
};

static struct part *parts;
static void *by_path;
static int signals;
static rlim_t most_descriptors;
static bool blind;

int start_watching(void)
{
    struct rlimit limit;
    sigset_t set;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return -1;
    most_descriptors = limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    sigemptyset(&set);
    sigaddset(&set, SIGRTMIN);
    sigaddset(&set, SIGIO); /* which comes instead when the queue of signals is full */
    if (sigprocmask(SIG_BLOCK, &set, NULL) < 0)
        return -1;
    return signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

bool is_blind(void)
{
    return blind;
}

/* A watch fires once, so a busy folder cannot flood us. It is set again before each look. */
static bool arm(int fd)
{
    return fcntl(fd, F_NOTIFY, DN_CREATE | DN_DELETE) == 0;
}

static void watch_folder(const struct view *view, struct part *folder)
{
    if (folder->fd != UNWATCHED || folder->seen.type != S_IFDIR || folder->seen.is_blank)
        return;
    folder->fd = open_in_view(view, folder->path, O_RDONLY | O_DIRECTORY);
    if (folder->fd < 0 || (rlim_t)folder->fd + SPARE_DESCRIPTORS > most_descriptors ||
        fcntl(folder->fd, F_SETSIG, SIGRTMIN) < 0 || !arm(folder->fd)) {
        close_if_open(&folder->fd);
        folder->fd = UNWATCHABLE;
    }
    /* Nothing tells of a change that is made on the far side of FUSE or of a network. */
    folder->is_polled = folder->fd == UNWATCHABLE || !folder->seen.is_local;
    blind |= folder->is_polled;
}

static int compare(const void *one, const void *other)
{
    return strcmp(((const struct part *)one)->path, ((const struct part *)other)->path);
}

static struct part *part_for(const struct view *view, const char *path, size_t length)
{
    struct part *part = calloc(1, sizeof *part), **found;

    if (!part || !(part->path = strndup(path, length)) || !(found = tsearch(part, &by_path, compare)))
        fail("allocate memory", NULL);
    if (*found != part) {
        free(part->path);
        free(part);
        return *found;
    }
    part->fd = UNWATCHED;
    if (length > 0) {
        part->parent = part_for(view, path, (size_t)(strrchr(part->path, '/') - part->path));
        watch_folder(view, part->parent);
    }
    part->seen = identify(view, part->path);
    part->next = parts;
    return parts = part;
}

static void visit(const struct view *view, const char *path)
{
    part_for(view, path, strlen(path));
}

void watch_path(const struct view *view, const char *path)
{
    bool is_plain = !strstr(path, "/../") && !strstr(path, "/./") && !strstr(path, "//");
    struct part *part = is_plain ? part_for(view, path, strlen(path)) : NULL;
    struct trail trail;

    trail.visit = visit;
    if (!part || !part->seen.type || part->seen.type == S_IFLNK)
        follow(view, path, &trail);
}

void drop_watches(void)
{
    while (parts) {
        struct part *part = parts;
        parts = part->next;
        tdelete(part, &by_path, compare);
        close_if_open(&part->fd);
        free(part->path);
        free(part);
    }
    blind = false;
}

const char *find_change(const struct view *view)
{
    struct signalfd_siginfo info;
    bool is_stirred = blind;

    while (read(signals, &info, sizeof info) == sizeof info) {
        is_stirred = true;
        for (struct part *part = parts; part; part = part->next)
            part->is_stirred |= part->fd >= 0 && (part->fd == info.ssi_fd || info.ssi_signo == SIGIO);
    }
    if (!is_stirred)
        return NULL;
    for (struct part *part = parts; part; part = part->next)
        if (part->is_stirred && !arm(part->fd))
            return part->path;
    for (struct part *part = parts; part; part = part->next) {
        if (!part->parent || !(part->parent->is_stirred || part->parent->is_polled))
            continue;
        struct identity now = identify(view, part->path);
        if (!is_same(&now, &part->seen))
            return part->path;
    }
    for (struct part *part = parts; part; part = part->next)
        part->is_stirred = false;
    return NULL;
}
