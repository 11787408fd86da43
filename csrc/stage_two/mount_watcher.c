/* The mount watcher puts back the rules that the host knocks off. A mount hangs on a directory entry, so
 * it is lost when an editor saves by renaming, or git removes the file.
 *
 * The launcher starts it from stage two's executable, outside the sandbox's PID namespace, where no
 * command can see or signal it. It joins the user and mount namespaces, in which it has the
 * capability to mount. So no process inside keeps one. */
#include "stage_two/mount_watcher.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"
#include "stage_two/mounts.h"
#include "stage_two/rules.h"
#include "stage_two/watches.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

/* pysbx/launch/setup/mount_watcher.py has the same. */
enum { LINE_FD = SBX_OWNER_FD + 1 };
enum news { SETTLED = 100, REPAIRED, LOST, FAREWELL };

/* An editor or git that has removed a file is about to create it again, and a placeholder would
 * make that fail. */
enum { GRACE_MS = 50, BLIND_CHECK_MS = 200, MAX_ROUNDS = 20, MAX_FAILURES = 500 };

struct memory {
    enum { QUIET, PENDING, TOLD, GIVEN_UP } news; /* since the launcher last asked */
    bool was_held;
    uint64_t absent_since;
    unsigned failures; /* in a row */
};

static struct records setup;
static struct view view;
static struct identity *pins, sandbox_dev;
static struct memory *memories;
static uint64_t next_round; /* 0 if nothing calls for one */
static bool is_armed, is_leaving;
static bool has_news; /* some memory may be other than QUIET */

/* The launcher takes any other end for the loss of every rule. */
static _Noreturn void leave(void)
{
    SEND(FAREWELL, 0);
    _exit(0);
}

static int receive_descriptor(void)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {
        .msg_iov = &(struct iovec){&(char){0}, 1},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    int fd = -1;

    if (recvmsg(LINE_FD, &message, MSG_CMSG_CLOEXEC) <= 0)
        leave(); /* the launch has failed */
    if (CMSG_FIRSTHDR(&message))
        memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
    return fd;
}

static int take_briefing(void)
{
    AUTO_CLOSE int stage_two = receive_descriptor();
    AUTO_CLOSE int file = receive_descriptor();
    size_t size = setup.count * sizeof *pins;

    view.root = receive_descriptor();
    view.hidden_tmpfs = receive_descriptor();
    pins = malloc(size);
    memories = calloc(setup.count, sizeof *memories);
    if (!pins || !memories)
        return -1;
    errno = EMFILE;
    if (view.root < 0 || pread(file, pins, size, 0) != (ssize_t)size)
        return -1;
    sandbox_dev = identify(&view, "/dev");
    return find_record(&setup, MOUNTING) ? setns(stage_two, CLONE_NEWUSER | CLONE_NEWNS) : 0;
}

static uint64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* Without having joined it, we may be looking at a view that the kernel is taking down. */
static void leave_if_the_sandbox_has_ended(void)
{
    if (view.hidden_tmpfs >= 0)
        return;
    poll(NULL, 0, 10);
    struct identity dev = identify(&view, "/dev");
    if (!is_same(&dev, &sandbox_dev))
        leave();
}

static void send_news(const struct record *record, enum news news, int error)
{
    send_event((struct sbx_header){(int32_t)news, {error}}, record->text, strlen(record->text), -1);
}

/* A launcher that is not reading must not stall the repairs, so news that finds no room waits. */
static void tell(size_t i, enum news news, int error)
{
    const struct record *record = &setup.items[i];

    if (memories[i].news == GIVEN_UP || (news == REPAIRED && (!is_armed || record->kind == PIN)))
        return;
    if (news == LOST)
        leave_if_the_sandbox_has_ended();
    bool has_room = poll(&(struct pollfd){SBX_CHANNEL_FD, POLLOUT, 0}, 1, 0) > 0;
    if (news == LOST && !has_room)
        _exit(1); /* which the launcher takes for a loss too */
    if (news == REPAIRED && memories[i].news == TOLD)
        return;
    if (has_room)
        send_news(record, news, error);
    memories[i].news = news == LOST ? GIVEN_UP : has_room ? TOLD : PENDING;
    has_news = true;
}

static void plan_round(uint64_t moment)
{
    if (!next_round || moment < next_round)
        next_round = moment;
}

/* Returns whether it has mounted something, or has tried to and found the path changing. */
static bool repair(size_t i)
{
    const struct record *rule = &setup.items[i];
    struct memory *memory = &memories[i];
    enum state state = inspect(&view, rule, &pins[i]);

    /* Whatever is there now, the command may have been quicker than we are, and arranged it. */
    if (memory->was_held && state != HELD) {
        leave_if_the_sandbox_has_ended();
        tell(i, REPAIRED, 0);
    }
    memory->was_held = state == HELD;
    if (state == ABSENT && rule->kind == PIN)
        pins[i] = (struct identity){0};
    if (state == HELD || (state == ABSENT && !(rule->number[0] & NEEDS_PLACEHOLDER))) {
        memory->absent_since = memory->failures = 0;
        return false;
    }
    if (is_leaving) {
        leave_if_the_sandbox_has_ended();
        if (state == LOOSE)
            tell(i, REPAIRED, 0);
        return false;
    }
    if (state == ABSENT && !memory->absent_since)
        memory->absent_since = now_ms();
    if (state == ABSENT && now_ms() < memory->absent_since + GRACE_MS) {
        plan_round(memory->absent_since + GRACE_MS);
        return false;
    }
    errno = EPERM;
    bool is_back = view.hidden_tmpfs >= 0 && enforce(&view, rule, &pins[i], true) == 0;
    int error = errno;
    finish_pinning();
    /* The host may have replaced the path again, or its folder may now be read-only. */
    bool may_pass = (error == ENOENT || error == EINVAL || error == ENOTDIR || error == ELOOP) &&
                    ++memory->failures < MAX_FAILURES;
    if (!is_back && error == EROFS)
        return false;
    memory->absent_since = 0;
    tell(i, is_back || may_pass ? REPAIRED : LOST, error);
    return is_back || may_pass;
}

static bool is_watched(size_t i)
{
    const struct record *record = &setup.items[i];

    return memories[i].news != GIVEN_UP &&
           (is_rule(record) || (record->kind == EXPECT_BIND && record->number[3]));
}

/* The watches are set before each look, so a round that repairs nothing has missed nothing. */
static bool run_round(void)
{
    bool has_repaired = false;

    drop_watches();
    for (size_t i = 0; i < setup.count; i++) {
        if (!is_watched(i))
            continue;
        watch_path(&view, setup.items[i].text);
        if (is_rule(&setup.items[i]))
            has_repaired |= repair(i);
        else if (!is_bound(&view, &setup.items[i]))
            tell(i, LOST, ESTALE);
    }
    return has_repaired;
}

static void run_rounds(const char *changed)
{
    next_round = 0;
    /* With thousands of rules a round takes a while, so those that have lapsed come first. */
    for (size_t i = 0; changed && i < setup.count; i++)
        if (is_watched(i) && setup.items[i].kind != PIN && is_rule(&setup.items[i]) &&
            strncmp(setup.items[i].text, changed, strlen(changed)) == 0)
            repair(i);
    for (int round = 0; round < MAX_ROUNDS; round++)
        if (!run_round())
            return;
    /* The host is changing paths as fast as we mend them, or a mount does not take. */
    plan_round(now_ms() + 1);
}

static void catch_up(void)
{
    const char *changed = find_change(&view);

    if (changed || (next_round && now_ms() >= next_round))
        run_rounds(changed);
}

static int time_left(void)
{
    uint64_t now = now_ms();

    if (next_round)
        return next_round > now ? (int)(next_round - now) : 0;
    return is_blind() ? BLIND_CHECK_MS : -1;
}

/* The launcher is reading now, so this may wait for room. */
static void send_pending_news(void)
{
    if (!has_news)
        return;
    has_news = false;
    for (size_t i = 0; i < setup.count; i++) {
        if (memories[i].news == PENDING)
            send_news(&setup.items[i], REPAIRED, 0);
        if (memories[i].news != GIVEN_UP)
            memories[i].news = QUIET;
    }
}

/* A question may bring a rule for a file that has appeared. Putting that in place is no repair. */
static int add_rule(const char *packet, size_t size)
{
    struct records added; /* its text stays in use for good */
    char *bytes = malloc(size);
    size_t count = setup.count + 1;

    if (!bytes || parse_records(memcpy(bytes, packet, size), size, &added) < 0 || added.count != 1 ||
        !(setup.items = realloc(setup.items, count * sizeof *setup.items)) ||
        !(pins = realloc(pins, count * sizeof *pins)) ||
        !(memories = realloc(memories, count * sizeof *memories)))
        return -1;
    setup.items[setup.count] = added.items[0];
    pins[setup.count] = (struct identity){0};
    memories[setup.count++] = (struct memory){.news = TOLD};
    free(added.items);
    has_news = true;
    next_round = 1;
    return 0;
}

/* Only a protection whose path has gone, and which a command was free to create anyway. */
static void forget(const char *path, size_t size)
{
    for (size_t i = 0; i < setup.count; i++) {
        const struct record *rule = &setup.items[i];
        if (rule->kind == PROTECT && !(rule->number[0] & NEEDS_PLACEHOLDER) &&
            strlen(rule->text) == size && memcmp(rule->text, path, size) == 0 &&
            inspect(&view, rule, &pins[i]) == ABSENT)
            memories[i].news = GIVEN_UP;
    }
}

int run_mount_watcher(void)
{
    enum { OWNER, LAUNCHER, CHANGES, WATCHED };
    struct pollfd watched[WATCHED] = {{SBX_OWNER_FD, POLLIN, 0}, {SBX_CHANNEL_FD, POLLIN, 0}};
    int error = 0;
    unsigned questions = 0;

    if (close_between(LINE_FD + 1, ~0u) < 0 || read_records(STDIN_FILENO, &setup) < 0 ||
        (watched[CHANGES].fd = start_watching()) < 0 || take_briefing() < 0)
        error = errno;
    else
        run_rounds(NULL);
    send_packet(LINE_FD, &error, sizeof error, -1);
    close(LINE_FD);
    watched[CHANGES].events = POLLIN;
    is_armed = true;

    while (!error && !is_leaving) {
        if ((poll(watched, WATCHED, time_left()) < 0 && errno != EINTR) || watched[OWNER].revents)
            return 1;
        if (watched[LAUNCHER].revents) {
            char packet[2 * PATH_MAX];
            ssize_t size = read(SBX_CHANNEL_FD, packet, sizeof packet);
            if (size > 1 && packet[0] == '/')
                forget(packet, (size_t)size);
            else if (size < 0 || (size > 1 && add_rule(packet, (size_t)size) < 0))
                return 1;
            is_leaving = size == 0;
            questions += !is_leaving;
        }
        if (is_leaving && next_round)
            next_round = 1;
        catch_up();
        for (; questions > 0 && !next_round; questions--) {
            send_pending_news();
            SEND(SETTLED, 0);
        }
    }
    if (!error)
        send_pending_news();
    leave();
}
