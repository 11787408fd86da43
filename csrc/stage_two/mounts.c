/* The mounts that bwrap cannot make, or not quickly: it reads the whole mount table again for
 * each one, and takes only so many arguments. Also the check that every mount is in place. */
#include "stage_two/mounts.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

enum { TREE_CLONE = 1, TREE_RECURSIVE = 0x8000, MOVE_FROM_FD = 0x04, MOVE_TO_FD = 0x40 };

/* Mounted over /dev for a moment, then covered by /dev again, out of every path's reach. */
#define BACKSTAGE "/dev"
#define BACKSTAGE_VIEW BACKSTAGE "/view"

struct blanks {
    int file, folder;
};

static int open_path(const char *path)
{
    return (int)must(sbx_open_exact(path, O_PATH), "open", path);
}

static int clone_tree(int fd, const char *path)
{
    int flags = TREE_CLONE | TREE_RECURSIVE | AT_EMPTY_PATH | O_CLOEXEC;

    return (int)must(syscall(NR_OPEN_TREE, fd, "", flags), "copy the mount for", path);
}

static void attach(int tree, int target, const char *path)
{
    must(syscall(NR_MOVE_MOUNT, tree, "", target, "", MOVE_FROM_FD | MOVE_TO_FD), "mount on", path);
}

static int remount(const char *path, unsigned long flags)
{
    struct statfs status;

    if (statfs(path, &status) < 0)
        return -1;
    /* The kernel refuses to clear these, and gives them the same values in both calls. */
    unsigned long kept = (unsigned long)status.f_flags & (MS_NOSUID | MS_NODEV | MS_NOEXEC);
    return mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | flags | kept, NULL);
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

/* False if the path has vanished since it was planned. */
static bool cover(const struct blanks *blanks, const char *path, int flags)
{
    AUTO_CLOSE int target = sbx_open_exact(path, O_PATH | flags);
    struct stat status;

    if (target < 0 && errno == ENOENT)
        return false;
    must(target, "open", path);
    must(fstat(target, &status), "inspect", path);
    AUTO_CLOSE int blank = clone_tree(S_ISDIR(status.st_mode) ? blanks->folder : blanks->file, path);
    attach(blank, target, path);
    return true;
}

/* The kernel will not rename a folder or link that is a mount point anywhere in the namespace. Mounting
 * on it in a second, hidden copy of the view pins it without making it another file system. */
static void pin(const struct blanks *blanks, const char *path)
{
    char hidden[PATH_MAX];

    errno = ENAMETOOLONG;
    if (snprintf(hidden, sizeof hidden, BACKSTAGE_VIEW "%s", path) >= (int)sizeof hidden)
        fail("pin", path);
    /* It may have been renamed, with all that should be masked inside it. */
    if (!cover(blanks, hidden, O_NOFOLLOW))
        fail("pin", path);
}

static struct blanks build_backstage(void)
{
    AUTO_CLOSE int root = open_path("/");
    AUTO_CLOSE int view = clone_tree(root, "/");

    must(mount("tmpfs", BACKSTAGE, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=700"),
         "mount on", BACKSTAGE);
    must(mknod(BACKSTAGE "/file", S_IFREG, 0), "make the blank file", NULL);
    must(mkdir(BACKSTAGE "/folder", 0), "make the blank folder", NULL);
    must(mkdir(BACKSTAGE_VIEW, 0), "make a folder for the pins", NULL);
    must(remount(BACKSTAGE, MS_RDONLY), "make read-only", BACKSTAGE);

    AUTO_CLOSE int view_point = open_path(BACKSTAGE_VIEW);
    attach(view, view_point, BACKSTAGE_VIEW);
    return (struct blanks){open_path(BACKSTAGE "/file"), open_path(BACKSTAGE "/folder")};
}

static void pin_and_mask(struct records *setup)
{
    AUTO_CLOSE int dev = open_path(BACKSTAGE);
    AUTO_CLOSE int dev_copy = clone_tree(dev, BACKSTAGE);
    struct blanks blanks = build_backstage();

    FOR_EACH(record, setup, PIN)
        pin(&blanks, record->text);
    AUTO_CLOSE int backstage = open_path(BACKSTAGE);
    attach(dev_copy, backstage, BACKSTAGE);

    /* From here on a mask is one more mount that must stay in place. */
    for (struct record *record = setup->items; record < setup->items + setup->count; record++) {
        if (record->kind != MASK)
            continue;
        if (cover(&blanks, record->text, 0))
            record->kind = EXPECT_MASK;
        else if (!record->number[0])
            fail("open", record->text);
    }
    close(blanks.file);
    close(blanks.folder);
}

void apply_mounts(struct records *setup)
{
    bool masking = find_record(setup, MASK) || find_record(setup, PIN);

    if (!masking && !find_record(setup, SEAL) && !find_record(setup, SEAL_PROC))
        return;
    /* For other users bwrap ends in a second user namespace, which does not own its mounts. */
    if (getuid() != 0)
        must(unshare(CLONE_NEWNS), "take over the mounts", NULL);
    FOR_EACH(record, setup, SEAL)
        seal(record->text);
    if (find_record(setup, SEAL_PROC))
        seal_proc();
    if (masking)
        pin_and_mask(setup);
}

static bool is_in_place(const struct record *expected)
{
    AUTO_CLOSE int fd = sbx_open_exact(expected->text, O_PATH);
    struct stat file;
    struct statfs system;

    if (fd < 0 || fstat(fd, &file) < 0 || fstatfs(fd, &system) < 0)
        return false;
    bool read_only = system.f_flags & ST_RDONLY;
    if (expected->kind == EXPECT_MASK)
        return read_only && system.f_type == TMPFS_MAGIC && (file.st_mode & 0666) == 0;
    return file.st_dev == expected->number[0] && file.st_ino == expected->number[1] &&
           (read_only || !expected->number[2]);
}

const char *find_wrong_mount(const struct records *setup)
{
    for (const struct record *record = setup->items; record < setup->items + setup->count; record++)
        if ((record->kind == EXPECT_BIND || record->kind == EXPECT_MASK) && !is_in_place(record))
            return record->text;
    return NULL;
}
