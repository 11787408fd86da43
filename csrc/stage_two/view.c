#include "stage_two/view.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

enum { TREE_CLONE = 1, RECURSIVELY = 0x8000, MOVE_FROM_FD = 0x04, MOVE_TO_FD = 0x40 };
enum { WITHOUT_SYMLINKS = 0x04, SET_MOUNT_ATTRIBUTES = 442, MAX_LINKS = 40 };

/* pysbx/paths/placeholder_kinds.py has the same. */
#define PLACEHOLDER_TEXT "/proc/pysbx-placeholder"
enum { PLACEHOLDER_FILE_MODE = 01600, PLACEHOLDER_FOLDER_MODE = 01754 };

bool copy_path(char copy[static PATH_MAX], const char *path, size_t length)
{
    if (length >= PATH_MAX) {
        copy[0] = '\0';
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(copy, path, length);
    copy[length] = '\0';
    return true;
}

static int open_beneath(int folder, const char *path, int flags)
{
    const uint64_t how[3] = {(uint64_t)(flags | O_NOFOLLOW | O_CLOEXEC), 0, WITHOUT_SYMLINKS};

    return (int)syscall(NR_OPENAT2, folder, path, how, sizeof how);
}

int open_in_view(const struct view *view, const char *path, int flags)
{
    return open_beneath(view->root, path[0] && path[1] ? path + 1 : ".", flags);
}

static int open_parent(const struct view *view, const char *path)
{
    char parent[PATH_MAX];

    if (!copy_path(parent, path, (size_t)(strrchr(path, '/') - path)))
        return -1;
    return open_in_view(view, parent, O_PATH | O_DIRECTORY);
}

static bool is_placeholder(int fd, const struct stat *file)
{
    char text[sizeof PLACEHOLDER_TEXT] = "";

    if (S_ISLNK(file->st_mode))
        return readlinkat(fd, "", text, sizeof text) == sizeof text - 1 &&
               strcmp(text, PLACEHOLDER_TEXT) == 0;
    return S_ISSOCK(file->st_mode) && (file->st_mode & S_ISVTX);
}

/* These keep one directory entry for all spellings of a name, if they ignore case at all. */
static bool is_local(const struct statfs *system)
{
    const uint32_t types[] = {EXT4_SUPER_MAGIC, BTRFS_SUPER_MAGIC,     TMPFS_MAGIC,
                              PROC_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, 0x58465342 /* XFS */};

    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if ((uint32_t)system->f_type == types[i])
            return true;
    return false;
}

static bool has_blank_mode(const struct stat *file)
{
    mode_t readable = S_ISDIR(file->st_mode) ? READABLE_FOLDER_MODE : READABLE_FILE_MODE;

    return !(file->st_mode & 0444) || (file->st_mode & 07777) == readable;
}

struct identity identify(const struct view *view, const char *path)
{
    AUTO_CLOSE int fd = open_in_view(view, path, O_PATH);
    struct stat file;
    struct statfs system;

    if (fd < 0 || fstat(fd, &file) < 0)
        return (struct identity){0};
    /* A FUSE server that works by paths follows a symlink to answer this. */
    AUTO_CLOSE int parent = S_ISLNK(file.st_mode) ? open_parent(view, path) : -1;
    if (fstatfs(parent >= 0 ? parent : fd, &system) < 0)
        return (struct identity){0};
    bool read_only = system.f_flags & ST_RDONLY;
    uint64_t changed = (uint64_t)file.st_ctim.tv_sec * 1000000000 + (uint64_t)file.st_ctim.tv_nsec;
    return (struct identity){
        .device = file.st_dev,
        .inode = file.st_ino,
        .changed = S_ISLNK(file.st_mode) ? changed : 0,
        .type = file.st_mode & S_IFMT,
        .read_only = read_only,
        .is_blank = read_only && system.f_type == TMPFS_MAGIC && has_blank_mode(&file),
        .is_placeholder = is_placeholder(fd, &file),
        .is_local = is_local(&system),
        .is_layered = system.f_type == OVERLAYFS_SUPER_MAGIC,
    };
}

bool is_same(const struct identity *one, const struct identity *other)
{
    return one->type == other->type && one->device == other->device && one->inode == other->inode &&
           one->changed == other->changed && one->read_only == other->read_only;
}

/* Replaces the symlink at the end of `real` by its text, at the start of `rest`. */
static bool expand_link(const struct view *view, struct trail *trail)
{
    AUTO_CLOSE int link = open_in_view(view, trail->real, O_PATH);
    char text[PATH_MAX];
    ssize_t length = link < 0 ? -1 : readlinkat(link, "", text, sizeof text);
    size_t rest = strlen(trail->rest) + 1;

    trail->is_too_long = length > 0 && (size_t)length + rest > sizeof text;
    if (length <= 0 || trail->is_too_long)
        return false;
    memmove(trail->rest + length, trail->rest, rest);
    memcpy(trail->rest, text, (size_t)length);
    *(text[0] == '/' ? trail->real : strrchr(trail->real, '/')) = '\0';
    return true;
}

/* Moves one name from `rest` to `real`, and says whether that has made `real` longer. */
static bool take_name(struct trail *trail)
{
    const char *name = trail->rest + strspn(trail->rest, "/");
    size_t length = strcspn(name, "/"), used = strlen(trail->real);
    bool is_dots = length <= 2 && strspn(name, ".") == length;

    if (!is_dots)
        trail->is_too_long = (size_t)snprintf(trail->real + used, PATH_MAX - used, "/%.*s",
                                              (int)length, name) >= PATH_MAX - used;
    else if (length == 2 && used > 0)
        *strrchr(trail->real, '/') = '\0';
    memmove(trail->rest, name + length, strlen(name + length) + 1);
    return !is_dots;
}

struct identity follow(const struct view *view, const char *path, struct trail *trail)
{
    int links = 0;

    trail->real[0] = '\0';
    trail->first_link = (struct identity){0};
    trail->is_too_long = !copy_path(trail->rest, path, strlen(path));
    while (trail->rest[0] && !trail->is_too_long) {
        if (!take_name(trail) || trail->is_too_long)
            continue;
        if (trail->visit)
            trail->visit(view, trail->real);
        struct identity found = identify(view, trail->real);
        bool leads_on = found.type == S_IFLNK && !found.is_placeholder;
        if (leads_on && links == 0)
            trail->first_link = found;
        if (leads_on ? ++links > MAX_LINKS || !expand_link(view, trail)
                     : found.type != S_IFDIR || !trail->rest[0])
            return found;
    }
    return trail->is_too_long ? (struct identity){0} : identify(view, trail->real);
}

int clone_tree(int fd)
{
    return (int)syscall(NR_OPEN_TREE, fd, "", TREE_CLONE | RECURSIVELY | AT_EMPTY_PATH | O_CLOEXEC);
}

int attach(int tree, int target)
{
    return (int)syscall(NR_MOVE_MOUNT, tree, "", target, "", MOVE_FROM_FD | MOVE_TO_FD);
}

int remount(const char *path, unsigned long flags)
{
    struct statfs status;

    if (statfs(path, &status) < 0)
        return -1;
    /* The kernel refuses to clear these, and gives them the same values in both calls. */
    unsigned long kept = (unsigned long)status.f_flags & (MS_NOSUID | MS_NODEV | MS_NOEXEC);
    return mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | flags | kept, NULL);
}

static int mount_blank(const struct view *view, int target, const char *blank)
{
    char name[32];

    snprintf(name, sizeof name, "blanks/%s", blank);
    int tree_flags = TREE_CLONE | O_CLOEXEC;
    AUTO_CLOSE int tree =
        target < 0 ? -1 : (int)syscall(NR_OPEN_TREE, view->hidden_tmpfs, name, tree_flags);
    return tree < 0 ? -1 : attach(tree, target);
}

int cover(const struct view *view, const char *path, const char *blank)
{
    AUTO_CLOSE int target = open_in_view(view, path, O_PATH);

    return mount_blank(view, target, blank);
}

/* Before Linux 5.12, each mount is made read-only by itself, and by its path. */
static int remount_all_below(const char *path)
{
    size_t length = strlen(path);
    FILE *table = setmntent("/proc/self/mounts", "re");
    int result = table ? 0 : -1;

    for (struct mntent *entry; result == 0 && (entry = getmntent(table));)
        if (strncmp(entry->mnt_dir, path, length) == 0 && entry->mnt_dir[length] == '/' &&
            remount(entry->mnt_dir, MS_RDONLY) < 0 && errno != EACCES && errno != ENOENT)
            result = -1;
    if (table)
        endmntent(table);
    return result;
}

int make_read_only(const struct view *view, const char *path)
{
    const uint64_t read_only[4] = {1};
    AUTO_CLOSE int target = open_in_view(view, path, O_PATH);
    AUTO_CLOSE int tree = target < 0 ? -1 : clone_tree(target);

    if (tree < 0)
        return -1;
    int flags = AT_EMPTY_PATH | RECURSIVELY;
    if (syscall(SET_MOUNT_ATTRIBUTES, tree, "", flags, read_only, sizeof read_only) == 0)
        return attach(tree, target);
    /* The kernel refuses to copy one mount without the host's mounts below it. */
    AUTO_CLOSE int alone =
        (int)syscall(NR_OPEN_TREE, target, "", TREE_CLONE | AT_EMPTY_PATH | O_CLOEXEC);
    if (attach(tree, target) < 0 || remount(path, MS_RDONLY) < 0)
        return -1;
    return alone < 0 ? remount_all_below(path) : 0;
}

/* The hidden copy of the folder whose entries were pinned last. */
static struct {
    int fd;
    char path[PATH_MAX];
} copy = {.fd = -1};

void finish_pinning(void)
{
    close_if_open(&copy.fd);
    copy.fd = -1;
}

static int hide_copy_of_parent(const struct view *view, const char *path)
{
    static unsigned copies;
    char name[32];

    snprintf(name, sizeof name, "%d-%u", getpid(), copies++);
    if (mkdirat(view->hidden_tmpfs, name, 0700) < 0)
        return -1;
    AUTO_CLOSE int place = open_beneath(view->hidden_tmpfs, name, O_PATH);
    AUTO_CLOSE int parent = open_parent(view, path);
    AUTO_CLOSE int tree = place < 0 || parent < 0 ? -1 : clone_tree(parent);
    return tree < 0 || attach(tree, place) < 0 ? -1 : fcntl(tree, F_DUPFD_CLOEXEC, 0);
}

/* The kernel will not rename or remove what is a mount point anywhere in the namespace. Mounting on
 * it in a hidden copy of its folder pins it without making it another file system. */
int pin(const struct view *view, const char *path)
{
    const char *name = strrchr(path, '/') + 1;
    int length = (int)(name - path);
    struct stat status;

    if (copy.fd < 0 || strncmp(copy.path, path, (size_t)length) != 0 || copy.path[length]) {
        finish_pinning();
        if (!copy_path(copy.path, path, (size_t)length) ||
            (copy.fd = hide_copy_of_parent(view, path)) < 0)
            return -1;
    }
    AUTO_CLOSE int target = open_beneath(copy.fd, name, O_PATH);
    if (target < 0 || fstat(target, &status) < 0)
        return -1;
    return mount_blank(view, target, S_ISDIR(status.st_mode) ? "folder" : "file");
}

int make_placeholder(const struct view *view, const char *path, enum placeholder_kind kind)
{
    AUTO_CLOSE int parent = open_parent(view, path);
    const char *name = strrchr(path, '/') + 1;
    mode_t type = kind == AS_FILE ? S_IFREG : S_IFSOCK;

    if (parent < 0)
        return -1;
    mode_t before = umask(0);
    int made = kind == AS_FOLDER ? -1
               : kind == AS_LINK ? symlinkat(PLACEHOLDER_TEXT, parent, name)
                                 : mknodat(parent, name, type | PLACEHOLDER_FILE_MODE, 0);
    if (made < 0)
        made = mkdirat(parent, name, PLACEHOLDER_FOLDER_MODE);
    umask(before);
    return made;
}

int remove_file(const struct view *view, const char *path)
{
    AUTO_CLOSE int parent = open_parent(view, path);

    return parent < 0 ? -1 : unlinkat(parent, strrchr(path, '/') + 1, 0);
}
