/* The content goes to a new file beside the old one, which a rename then replaces. That cannot be
 * done to a file that is a mount of its own, lies in a read-only folder, or has another name or
 * owner. Such a file is overwritten, but only once the content is whole and has room. */
#include "stage_two/replacement.h"

#include "stage_two/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { MAX_LINKS = 40, LARGEST_ATTRIBUTE = 64 << 10 };

static int folder_length(const char *path)
{
    return (int)(strrchr(path, '/') + 1 - path);
}

static int join(char result[static PATH_MAX], const char *folder, int length, const char *name)
{
    errno = ENAMETOOLONG;
    return snprintf(result, PATH_MAX, "%.*s%s", length, folder, name) < PATH_MAX ? 0 : -1;
}

/* Writing to a symlink changes the file that it leads to. `path` is absolute. */
static int follow_last_links(char path[static PATH_MAX])
{
    char text[PATH_MAX], joined[PATH_MAX];
    ssize_t length;

    for (int links = 0; (length = readlink(path, text, sizeof text - 1)) >= 0; links++) {
        text[length] = '\0';
        if (join(joined, path, text[0] == '/' ? 0 : folder_length(path), text) < 0)
            return -1;
        strcpy(path, joined);
        errno = ELOOP;
        if (links == MAX_LINKS)
            return -1;
    }
    errno = EISDIR;
    return path[folder_length(path)] ? 0 : -1;
}

static void copy_attributes(int from, int to)
{
    static char names[LARGEST_ATTRIBUTE], value[LARGEST_ATTRIBUTE];
    ssize_t total = flistxattr(from, names, sizeof names), length;

    for (const char *name = names; name < names + (total < 0 ? 0 : total); name += strlen(name) + 1)
        if ((length = fgetxattr(from, name, value, sizeof value)) >= 0)
            fsetxattr(to, name, value, (size_t)length, 0);
}

static int create_beside(struct replacement *it)
{
    char name[32];
    unsigned long long number = 0;

    if (getrandom(&number, sizeof number, 0) < 0)
        return -1;
    snprintf(name, sizeof name, ".pysbx-write-%llx", number);
    if (join(it->temporary, it->path, folder_length(it->path), name) == 0)
        it->fd = open(it->temporary, O_RDWR | O_CREAT | O_EXCL, it->old < 0 ? 0666 : 0600);
    if (it->fd < 0)
        it->temporary[0] = '\0';
    return it->fd;
}

int begin_replacement(struct replacement *it, const char *path, int old, int mode)
{
    it->old = old;
    it->mode = mode;
    errno = ENOENT;
    if (path[0] != '/' || join(it->path, "", 0, path) < 0 || follow_last_links(it->path) < 0)
        return -1;
    if (create_beside(it) < 0 && old >= 0)
        it->fd = sbx_memfd("content");
    return it->fd;
}

static int rename_over(struct replacement *it)
{
    struct stat old;
    int mode = it->mode;

    errno = EMLINK;
    if (it->old >= 0) {
        if (!it->temporary[0] || fstat(it->old, &old) < 0 || old.st_nlink > 1 ||
            fchown(it->fd, old.st_uid, old.st_gid) < 0)
            return -1;
        copy_attributes(it->old, it->fd);
        mode = mode < 0 ? (int)(old.st_mode & 0777) : mode;
    }
    /* A network file system tells of a failed write when a descriptor is closed. */
    if ((mode >= 0 && fchmod(it->fd, (mode_t)mode) < 0) || close(dup(it->fd)) < 0 ||
        rename(it->temporary, it->path) < 0)
        return -1;
    it->temporary[0] = '\0';
    return 0;
}

static int overwrite(const struct replacement *it)
{
    static char chunk[64 << 10];
    off_t size = lseek(it->fd, 0, SEEK_END), done = 0;

    if (size > 0 && fallocate(it->old, FALLOC_FL_KEEP_SIZE, 0, size) < 0 &&
        (errno == ENOSPC || errno == EDQUOT))
        return -1;
    while (done < size) {
        ssize_t length = pread(it->fd, chunk, sizeof chunk, done);
        if (length <= 0 || (length = pwrite(it->old, chunk, (size_t)length, done)) < 0)
            return -1;
        done += length;
    }
    if (ftruncate(it->old, size) < 0 || close(dup(it->old)) < 0)
        return -1;
    return it->mode < 0 ? 0 : fchmod(it->old, (mode_t)it->mode);
}

int finish_replacement(struct replacement *it)
{
    errno = EBADF;
    if (it->fd < 0)
        return -1;
    return rename_over(it) == 0 ? 0 : it->old < 0 ? -1 : overwrite(it);
}

void drop_replacement(struct replacement *it)
{
    if (it->temporary[0])
        unlink(it->temporary);
    close_if_open(&it->fd);
    close_if_open(&it->old);
    it->fd = it->old = -1;
    it->temporary[0] = '\0';
}
