/* List a tree with the state of each entry, for a checkpoint. Python takes three times as long. */
#include "core/core.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_DEPTH = 200 }; /* each level holds a descriptor */

struct listing {
    char *const *skipped;
    size_t skipped_count, room;
    int64_t since;
    FILE *output;
    char path[PATH_MAX];
};

static int compare(const void *path, const void *skipped)
{
    return strcmp(path, *(char *const *)skipped);
}

static bool is_skipped(const struct listing *listing)
{
    return bsearch(listing->path, listing->skipped, listing->skipped_count, sizeof(char *), compare);
}

static int list_folder(struct listing *listing, int fd, size_t length, int depth);

static int list_subfolder(struct listing *listing, int parent, const char *name, mode_t mode,
                          int depth)
{
    size_t length = strlen(listing->path);
    bool has_room = depth < MAX_DEPTH && length + NAME_MAX + 2 < sizeof listing->path;
    int fd = has_room ? openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    struct stat git;

    if (fd < 0 && has_room && errno != EACCES && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
        return -1;
    if (fd >= 0 && (fstatat(fd, ".git", &git, AT_SYMLINK_NOFOLLOW) == 0 || errno == EACCES)) {
        close(fd);
        fd = -1;
    }
    fprintf(listing->output, "%c%o 0 0 0 %s%c", fd < 0 ? '?' : '.', mode, listing->path, '\0');
    listing->path[length] = '/';
    return fd < 0 ? 0 : list_folder(listing, fd, length + 1, depth + 1);
}

static int list_entry(struct listing *listing, int parent, const char *name, int depth)
{
    struct stat it;

    if (fstatat(parent, name, &it, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    errno = E2BIG;
    if (listing->room-- == 0)
        return -1;
    if (S_ISDIR(it.st_mode))
        return list_subfolder(listing, parent, name, it.st_mode, depth);
    int64_t changed = (int64_t)it.st_ctim.tv_sec * 1000000000 + it.st_ctim.tv_nsec;
    if (S_ISREG(it.st_mode) || S_ISLNK(it.st_mode) || S_ISFIFO(it.st_mode))
        fprintf(listing->output, "%c%o %" PRIx64 " %" PRIx64 " %" PRIx64 " %s%c",
                changed < listing->since ? '.' : '!', it.st_mode, (uint64_t)it.st_size,
                (uint64_t)it.st_ino, (uint64_t)changed, listing->path, '\0');
    return 0;
}

static int list_folder(struct listing *listing, int fd, size_t length, int depth)
{
    DIR *folder = fdopendir(fd);
    int result = folder ? 0 : -1;

    for (struct dirent *entry; result == 0 && (errno = 0, entry = readdir(folder));) {
        const char *name = entry->d_name;

        strcpy(listing->path + length, name);
        if (strcmp(name, ".") && strcmp(name, "..") && strcmp(name, ".git") && !is_skipped(listing))
            result = list_entry(listing, fd, name, depth);
    }
    int error = errno;
    folder ? closedir(folder) : close(fd);
    errno = error;
    return error ? -1 : result;
}

int sbx_list_tree(const char *root, char *const skipped[], size_t skipped_count, int64_t since,
                  size_t most, const char *output)
{
    struct listing listing = {skipped, skipped_count, most, since, fopen(output, "we"), ""};

    if (!listing.output)
        return -1;
    int fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = fd < 0 ? -1 : list_folder(&listing, fd, 0, 0), error = errno;
    bool has_failed = ferror(listing.output);
    if (fclose(listing.output) != 0)
        return -1;
    errno = has_failed ? EIO : error;
    return has_failed ? -1 : result;
}
