/* The file is opened once, as the caller would find it. That descriptor is judged and then changed,
 * so swapping a path, a link or a descriptor meanwhile gains nothing. We have the caller's user and
 * groups and no capability, so the kernel allows us just what it would allow the caller. */
#include "stage_two/file_changes.h"

#include "core/syscalls.h"
#include "stage_two/caller.h"
#include "stage_two/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/xattr.h>

enum change { MODE, OWNER, NANOSECONDS, MICROSECONDS, SECONDS, SET_ATTRIBUTE, DROP_ATTRIBUTE, LENGTH };

/* How the first arguments name the file. What is to change follows them. */
enum naming { BY_PATH, BY_LINK, BY_DESCRIPTOR, BY_BOTH };

static const struct form {
    int number;
    enum change change;
    enum naming naming;
    int flags; /* the argument that has them, or 0 */
} forms[] = {
    {SYS_fchmod, MODE, BY_DESCRIPTOR, 0},
    {SYS_fchmodat, MODE, BY_BOTH, 0},
    {NR_FCHMODAT2, MODE, BY_BOTH, 3},
    {SYS_fchown, OWNER, BY_DESCRIPTOR, 0},
    {SYS_fchownat, OWNER, BY_BOTH, 4},
    {SYS_utimensat, NANOSECONDS, BY_BOTH, 3},
    {SYS_setxattr, SET_ATTRIBUTE, BY_PATH, 0},
    {SYS_lsetxattr, SET_ATTRIBUTE, BY_LINK, 0},
    {SYS_fsetxattr, SET_ATTRIBUTE, BY_DESCRIPTOR, 0},
    {SYS_removexattr, DROP_ATTRIBUTE, BY_PATH, 0},
    {SYS_lremovexattr, DROP_ATTRIBUTE, BY_LINK, 0},
    {SYS_fremovexattr, DROP_ATTRIBUTE, BY_DESCRIPTOR, 0},
    {SYS_truncate, LENGTH, BY_PATH, 0},
#ifdef SYS_chmod /* aarch64 has none of these */
    {SYS_chmod, MODE, BY_PATH, 0},
    {SYS_chown, OWNER, BY_PATH, 0},
    {SYS_lchown, OWNER, BY_LINK, 0},
    {SYS_utime, SECONDS, BY_PATH, 0},
    {SYS_utimes, MICROSECONDS, BY_PATH, 0},
    {SYS_futimesat, MICROSECONDS, BY_BOTH, 0},
#endif
};

static const struct form *form_of(int number)
{
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++)
        if (forms[i].number == number)
            return &forms[i];
    return NULL;
}

bool is_file_change(int number)
{
    return form_of(number) != NULL;
}

static int fail_with(int error)
{
    errno = error;
    return -1;
}

static int open_named(const struct caller *caller, const struct form *form, const __u64 *arguments)
{
    bool has_both = form->naming == BY_BOTH;
    bool is_of_times = form->change == NANOSECONDS || form->change == MICROSECONDS;
    int start = has_both ? (int)arguments[0] : AT_FDCWD;
    int flags = form->flags ? (int)arguments[form->flags] : 0;
    char path[PATH_MAX];

    if (flags & ~(AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
        return fail_with(EINVAL);
    if (form->naming == BY_DESCRIPTOR || (has_both && is_of_times && !arguments[1]))
        return open_descriptor_of(caller, (int)arguments[0]);
    if (copy_text(caller, arguments[has_both], path, sizeof path) < 0)
        return -1;
    if (path[0] == '\0' && !(flags & AT_EMPTY_PATH))
        return fail_with(ENOENT);
    return open_from(caller, start, path, form->naming != BY_LINK && !(flags & AT_SYMLINK_NOFOLLOW));
}

/* Landlock lets no command link or move a file into a writable place, so its path decides. */
static bool is_writable(const char *link, const struct stat *status, const struct records *setup)
{
    char path[PATH_MAX + 1] = {0};

    if (readlink(link, path, PATH_MAX) <= 0)
        return false;
    if (path[0] != '/')
        return S_ISSOCK(status->st_mode) || S_ISFIFO(status->st_mode);
    FOR_EACH(place, setup, CHANGEABLE) {
        size_t length = strlen(place->text);

        if (strncmp(path, place->text, length) == 0 && (path[length] == '/' || !path[length]))
            return true;
    }
    return strncmp(path, "/memfd:", strlen("/memfd:")) == 0 && status->st_nlink == 0;
}

static int set_times(const struct caller *caller, const char *link, enum change unit, uint64_t given)
{
    int64_t numbers[4] = {0};

    if (!given)
        return utimensat(AT_FDCWD, link, NULL, 0);
    if (copy_memory(caller, given, numbers, sizeof numbers / (unit == SECONDS ? 2 : 1)) < 0)
        return -1;
    if (unit == SECONDS)
        return utimensat(AT_FDCWD, link, (struct timespec[]){{numbers[0], 0}, {numbers[1], 0}}, 0);
    if (unit == MICROSECONDS && ((uint64_t)numbers[1] >= 1000000 || (uint64_t)numbers[3] >= 1000000))
        return fail_with(EINVAL);
    int64_t scale = unit == MICROSECONDS ? 1000 : 1;
    struct timespec times[] = {{numbers[0], numbers[1] * scale}, {numbers[2], numbers[3] * scale}};
    return utimensat(AT_FDCWD, link, times, 0);
}

static int change_attribute(const struct caller *caller, const char *link, enum change change,
                            const __u64 *values)
{
    static char content[XATTR_SIZE_MAX];
    char name[XATTR_NAME_MAX + 1];

    if (copy_text(caller, values[0], name, sizeof name) < 0)
        return errno == ENAMETOOLONG ? fail_with(ERANGE) : -1;
    if (change == DROP_ATTRIBUTE)
        return removexattr(link, name);
    if (values[2] > sizeof content)
        return fail_with(E2BIG);
    if (copy_memory(caller, values[1], content, values[2]) < 0)
        return -1;
    return setxattr(link, name, content, values[2], (int)values[3]);
}

static int set_length(const struct caller *caller, const char *link, off_t length)
{
    struct rlimit limit;

    if (prlimit(caller->thread, RLIMIT_FSIZE, NULL, &limit) < 0)
        return -1;
    return length > 0 && (rlim_t)length > limit.rlim_cur ? fail_with(EFBIG) : truncate(link, length);
}

static int apply(const struct caller *caller, const char *link, enum change change,
                 const __u64 *values)
{
    switch (change) {
    case MODE:
        return chmod(link, (mode_t)values[0]);
    case OWNER:
        return chown(link, (uid_t)values[0], (gid_t)values[1]);
    case SET_ATTRIBUTE:
    case DROP_ATTRIBUTE:
        return change_attribute(caller, link, change, values);
    case LENGTH:
        return set_length(caller, link, (off_t)values[0]);
    default:
        return set_times(caller, link, change, values[0]);
    }
}

int change_file(const struct seccomp_notif *call, const struct records *setup)
{
    const struct form *form = form_of(call->data.nr);
    const struct caller caller = {.thread = (pid_t)call->pid, .pidfd = -1};
    AUTO_CLOSE int file = open_named(&caller, form, call->data.args);
    struct stat status;
    char link[32]; /* leads to this very file, and no further even if that is a symlink */

    if (file < 0 || fstat(file, &status) < 0)
        return errno;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (!is_writable(link, &status, setup))
        return EACCES;
    if (form->change == MODE && S_ISLNK(status.st_mode))
        return EOPNOTSUPP;
    const __u64 *values = call->data.args + (form->naming == BY_BOTH ? 2 : 1);
    return apply(&caller, link, form->change, values) < 0 ? errno : 0;
}
