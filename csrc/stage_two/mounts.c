/* Finishing the view. bwrap mounts what is granted, and stage two takes back what the rules
 * restrict, because bwrap would create a mount point that has vanished, on the host, and mask that
 * in place of the file that has moved. */
#include "stage_two/mounts.h"

#include "stage_two/channel.h"
#include "stage_two/layers.h"
#include "stage_two/rules.h"
#include "stage_two/watcher_line.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

/* Mounted over this for a moment, then covered by it again, out of every path's reach. */
#define HIDDEN_TMPFS "/dev/pts"
#define BLANKS HIDDEN_TMPFS "/blanks"

#define FOR_EACH_RULE(rule, setup, i)                                                           \
    for (size_t i = 0; i < (setup)->count; i++)                                                 \
        for (const struct record *rule = &(setup)->items[i]; rule && is_rule(rule); rule = NULL)

static int open_path(const char *path)
{
    return (int)must(sbx_open_exact(path, O_PATH), "open", path);
}

static noreturn void fail_as_changed(const char *step, const char *path)
{
    errno = ESTALE;
    fail(step, path);
}

bool is_bound(const struct view *view, const struct record *bind)
{
    struct identity found = identify(view, bind->text);

    return found.type && found.device == bind->number[0] && found.inode == bind->number[1] &&
           (found.read_only || !bind->number[2]);
}

/* A file system that the host mounts later would arrive here writable, wherever it lands. */
static void take_over_mounts(int host_mounts)
{
    /* For most users bwrap ends in a second user namespace, which does not own its mounts. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0) {
        must(unshare(CLONE_NEWNS), "take over the mounts", NULL);
        must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make private", "/");
    }
    if (host_mounts && must(poll(&(struct pollfd){host_mounts, POLLPRI, 0}, 1, 0), "poll", NULL))
        fail_as_changed("rely on the host's mounts", NULL);
    if (host_mounts)
        close(host_mounts);
}

/* Unlike bwrap's --remount-ro, this leaves a device usable. */
static void seal(const char *path)
{
    if (remount(path, MS_RDONLY) == 0 || errno == ENOENT)
        return;
    must(mount(path, path, NULL, MS_BIND, NULL), "bind", path);
    must(remount(path, MS_RDONLY), "make read-only", path);
}

/* Root could write the kernel's settings, and a chmod of any entry here would reach the host's
 * /proc too. What belongs to a process stays writable. */
static void seal_proc(void)
{
    DIR *proc = opendir("/proc");
    char path[sizeof "/proc/" + NAME_MAX];

    if (!proc)
        fail("list", "/proc");
    /* A bind takes its flags from the mount that it copies, which saves a remount for each. */
    must(remount("/proc", MS_RDONLY), "make read-only", "/proc");
    for (struct dirent *entry; errno = 0, (entry = readdir(proc));) {
        if (entry->d_type == DT_LNK || entry->d_name[0] == '.' || isdigit(entry->d_name[0]))
            continue;
        snprintf(path, sizeof path, "/proc/%s", entry->d_name);
        must(mount(path, path, NULL, MS_BIND | MS_REC, NULL), "bind", path);
    }
    if (errno)
        fail("list", "/proc");
    must(remount("/proc", 0), "make writable", "/proc");
    closedir(proc);
}

/* A denied folder that has a grant inside is covered by one that holds only the way there. */
static void stage_passages(const struct records *setup, int blanks)
{
    char path[PATH_MAX];

    FOR_EACH(entry, setup, STAGE)
        must(entry->number[0] ? mkdirat(blanks, entry->text, 0311)
                              : mknodat(blanks, entry->text, S_IFREG, 0),
             "make the way to a grant:", entry->text);
    FOR_EACH(link, setup, STAGE_LINK) {
        const char *text = split_record(link, path);
        must(symlinkat(text, blanks, path), "make the way to a grant:", path);
    }
    FOR_EACH(entry, setup, STAGE)
        if (entry->number[0] != STAGED_FILE) {
            mode_t mode = entry->number[0] == STAGED_LISTING ? READABLE_FOLDER_MODE : 0111;
            must(fchmodat(blanks, entry->text, mode, 0), "make the way to a grant:", entry->text);
        }
}

static void stage_texts(const struct records *setup, int blanks)
{
    char name[PATH_MAX];

    FOR_EACH(file, setup, STAGE_TEXT) {
        const char *text = split_record(file, name);
        AUTO_CLOSE int fd = openat(blanks, name, O_WRONLY | O_CREAT | O_EXCL, READABLE_FILE_MODE);
        if (fd < 0 || write(fd, text, strlen(text)) != (ssize_t)strlen(text))
            fail("write the text of a mask", NULL);
    }
}

static int build_hidden_tmpfs(const struct records *setup)
{
    AUTO_CLOSE int covered = open_path(HIDDEN_TMPFS);
    AUTO_CLOSE int copy = (int)must(clone_tree(covered), "copy the mount for", HIDDEN_TMPFS);
    mode_t mask = umask(0);

    must(mount("pysbx-hidden", HIDDEN_TMPFS, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=700"),
         "mount on", HIDDEN_TMPFS);
    must(mkdir(BLANKS, 0700), "make", BLANKS);
    AUTO_CLOSE int blanks = open_path(BLANKS);
    must(mknodat(blanks, "file", S_IFREG, 0), "make the blank file", NULL);
    must(mknodat(blanks, "empty", S_IFREG | 0444, 0), "make the empty file", NULL);
    must(mkdirat(blanks, "folder", 0), "make the blank folder", NULL);
    must(mknodat(blanks, "readable-file", S_IFREG | READABLE_FILE_MODE, 0), "make a blank", NULL);
    must(mkdirat(blanks, "readable-folder", READABLE_FOLDER_MODE), "make a blank", NULL);
    stage_passages(setup, blanks);
    stage_texts(setup, blanks);
    umask(mask);
    must(mount(BLANKS, BLANKS, NULL, MS_BIND, NULL), "bind", BLANKS);
    must(remount(BLANKS, MS_RDONLY), "make read-only", BLANKS);

    int hidden_tmpfs = open_path(HIDDEN_TMPFS);
    must(attach(copy, hidden_tmpfs), "mount on", HIDDEN_TMPFS);
    return hidden_tmpfs;
}

static void apply_rule(const struct view *view, const struct record *rule, struct identity *pinned)
{
    struct record planned = *rule;

    /* The launcher has made the host's placeholders, so a path that is missing has moved. */
    if (!(rule->number[0] & UNFORESEEN))
        planned.number[0] &= ~(uint64_t)NEEDS_PLACEHOLDER;
    if (enforce(view, &planned, pinned, false) < 0 && errno != ENOENT)
        fail("mount on", rule->text);
}

/* Pins come first, while few mounts lie in the folders that they copy. */
static void apply_rules(const struct view *view, const struct records *setup, struct identity *pins)
{
    int *grants = calloc(setup->count, sizeof *grants);
    char target[PATH_MAX];

    if (!grants)
        fail("allocate memory", NULL);
    FOR_EACH(grant, setup, REOPEN) {
        AUTO_CLOSE int source = open_path(split_record(grant, target));
        grants[grant - setup->items] = (int)must(clone_tree(source), "copy the mount for", target);
    }
    for (size_t i = 0; i < setup->count; i++) {
        const struct record *record = &setup->items[i];
        if (is_rule(record) && !(record->number[0] & (ALIAS | UNLESS_LAYERED)))
            apply_rule(view, record, &pins[i]);
        if (record->kind == REOPEN) {
            split_record(record, target);
            AUTO_CLOSE int place = open_path(target);
            AUTO_CLOSE int tree = grants[i];
            must(attach(tree, place), "mount on", target);
        }
    }
    free(grants);
    FOR_EACH_RULE(rule, setup, i)
        if (rule->number[0] & UNFORESEEN && inspect(view, rule, &pins[i]) == LOOSE)
            apply_rule(view, rule, &pins[i]);
    finish_pinning();
}

/* Only after the last mount is it known that none has been moved or knocked off in the meantime. */
static void verify_rules(const struct view *view, const struct records *setup,
                         const struct identity *pins)
{
    FOR_EACH_RULE(rule, setup, i) {
        enum state state = inspect(view, rule, &pins[i]);
        if (state == LOOSE || (state == ABSENT && !(rule->number[0] & OPTIONAL)))
            fail_as_changed("verify the mount on", rule->text);
        if (!holds_in_any_case(view, rule)) {
            errno = ENOTUNIQ;
            fail("cover each spelling of", rule->text);
        }
    }
}

void finish_view(const struct records *setup)
{
    const struct record *mounting = find_record(setup, MOUNTING);
    struct identity *pins = calloc(setup->count + 1, sizeof *pins);
    struct view view = {.hidden_tmpfs = -1};

    if (!pins)
        fail("allocate memory", NULL);
    if (mounting)
        take_over_mounts((int)mounting->number[0]);
    view.root = open_path("/");
    FOR_EACH(bind, setup, EXPECT_BIND)
        if (!is_bound(&view, bind))
            fail_as_changed("verify the mount on", bind->text);
    if (find_record(setup, MOVE)) {
        assemble_view(setup);
        close(view.root);
        view.root = open_path("/");
    }
    FOR_EACH(record, setup, SEAL)
        seal(record->text);
    if (find_record(setup, SEAL_PROC))
        seal_proc();
    if (mounting && find_record(setup, MOUNT_WATCHER)) {
        view.hidden_tmpfs = build_hidden_tmpfs(setup);
        apply_rules(&view, setup, pins);
    }
    FOR_EACH(mount_watcher, setup, MOUNT_WATCHER)
        brief_mount_watcher((int)mount_watcher->number[0], &view, pins, setup->count);
    verify_rules(&view, setup, pins);
    free(pins);
    close(view.root);
    close_if_open(&view.hidden_tmpfs);
}
