/* Looking at the view, and mounting in it. Stage two does this once, and the mount watcher whenever the
 * host has changed something. Paths start at the view's root, and functions fail with -1. */
#pragma once

#include "stage_two/records.h"

#include <limits.h>

struct view {
    int root;
    int hidden_tmpfs; /* a tmpfs that no path leads to, with the blanks and the pins; or -1 */
};

/* The sticky bit tells a blank that can be read from the host's files on a tmpfs. */
enum { READABLE_FILE_MODE = 01444, READABLE_FOLDER_MODE = 01555 };

struct identity {
    uint64_t device, inode;
    uint64_t changed; /* of a symlink, whose number the next one may well get */
    uint32_t type;    /* S_IFMT's bits, or 0 if nothing is there */
    bool read_only, is_blank, is_placeholder, is_local, is_layered;
};

/* Copies the start of a path, or fails with ENAMETOOLONG: a path cut short names another file. */
bool copy_path(char copy[static PATH_MAX], const char *path, size_t length);

/* Opens the last part itself, even a symlink, and fails if there is one on the way. */
int open_in_view(const struct view *view, const char *path, int flags);
struct identity identify(const struct view *view, const char *path);
bool is_same(const struct identity *one, const struct identity *other);

/* Follows a path as the kernel would, calling `visit` before it looks at each part. It stops at a
 * part that is missing, or that is in the way, and returns what is there. `real` receives that
 * part's path, and `rest` what was still to come. */
struct trail {
    char real[PATH_MAX], rest[PATH_MAX];
    struct identity first_link; /* of the first symlink that it followed, if any */
    bool is_too_long;           /* for `real` or `rest`. Nothing else is then known */
    void (*visit)(const struct view *view, const char *part);
};
struct identity follow(const struct view *view, const char *path, struct trail *trail);

int clone_tree(int fd);
int attach(int tree, int target);
int remount(const char *path, unsigned long flags);

/* Mounts one of the blanks, by its name, on a path. */
int cover(const struct view *view, const char *path, const char *blank);
int make_read_only(const struct view *view, const char *path);
int pin(const struct view *view, const char *path);
void finish_pinning(void);
int make_placeholder(const struct view *view, const char *path, enum placeholder_kind kind);
int remove_file(const struct view *view, const char *path);
