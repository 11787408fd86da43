/* Private layers and second paths. bwrap has put their sources in a staging folder. */
#include "stage_two/layers.h"

#include "stage_two/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *split_record(const struct record *record, char first[static PATH_MAX])
{
    errno = ENAMETOOLONG;
    if (record->number[0] >= PATH_MAX || record->number[0] > strlen(record->text))
        fail("read the instruction for", record->text);
    snprintf(first, PATH_MAX, "%.*s", (int)record->number[0], record->text);
    return record->text + record->number[0];
}

static void mount_overlays(const struct records *setup)
{
    char target[PATH_MAX];

    FOR_EACH(overlay, setup, OVERLAY) {
        const char *options = split_record(overlay, target);
        must(mkdir(target, 0700), "make", target);
        /* Without options it is only an empty folder, for the next overlay to lie on. */
        if (*options && mount("overlay", target, "overlay", MS_NOSUID | MS_NODEV, options) < 0)
            fail("overlay", target);
    }
}

static void make_part(const struct view *view, const char *path, bool is_folder)
{
    uint32_t type = identify(view, path).type;

    if (type && type != S_IFDIR && (is_folder || type == S_IFLNK) && remove_file(view, path) == 0)
        type = 0;
    if (!type)
        make_placeholder(view, path, is_folder ? AS_FOLDER : AS_SOCKET);
}

/* Makes what is missing of a private path, and replaces each part of the wrong type: an image's
 * /etc/resolv.conf is often a symlink, and a lasting /tmp holds what earlier commands left. */
static void make_mount_point(const struct view *view, char *path, bool is_folder)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        make_part(view, path, true);
        *slash = '/';
    }
    make_part(view, path, is_folder);
}

static void become_root(int tree)
{
    AUTO_CLOSE int old = (int)must(sbx_open_exact("/", O_PATH), "open", "/");

    must(attach(tree, old), "mount on", "/");
    must(fchdir(tree), "enter the image", NULL);
    must(syscall(SYS_pivot_root, ".", "."), "enter the image", NULL);
    must(umount2(".", MNT_DETACH), "leave the old root", NULL);
    must(chdir("/"), "enter the image", NULL);
}

static void move_into_place(int tree, char *target, bool may_make_mount_point)
{
    AUTO_CLOSE int root = (int)must(sbx_open_exact("/", O_PATH), "open", "/");
    struct stat status;

    must(fstat(tree, &status), "inspect", target);
    /* Most are still there from an earlier run, which one look shows. */
    uint32_t type = may_make_mount_point ? identify(&(struct view){root, -1}, target).type : 0;
    if (may_make_mount_point && !(type == S_IFDIR && S_ISDIR(status.st_mode)))
        make_mount_point(&(struct view){root, -1}, target, S_ISDIR(status.st_mode));
    AUTO_CLOSE int place = (int)must(sbx_open_exact(target, O_PATH), "open", target);
    must(attach(tree, place), "mount on", target);
}

static int open_source(const char *path, bool may_make_it)
{
    int source = sbx_open_exact(path, may_make_it ? O_PATH | O_DIRECTORY : O_PATH);
    char copy[PATH_MAX];

    if (source < 0 && may_make_it && copy_path(copy, path, strlen(path))) {
        AUTO_CLOSE int root = (int)must(sbx_open_exact("/", O_PATH), "open", "/");
        make_mount_point(&(struct view){root, -1}, copy, true);
        source = sbx_open_exact(path, O_PATH | O_DIRECTORY);
    }
    return (int)must(source, "open", path);
}

void assemble_view(const struct records *setup)
{
    int *trees = calloc(setup->count, sizeof *trees);
    char target[PATH_MAX];

    if (!trees)
        fail("allocate memory", NULL);
    mount_overlays(setup);
    /* All are copied first, since a move may cover the source of a later one. */
    FOR_EACH(move, setup, MOVE) {
        const char *path = split_record(move, target);
        AUTO_CLOSE int source = open_source(path, move->number[1] & MAKES_SOURCE);
        trees[move - setup->items] = (int)must(clone_tree(source), "copy the mount for", target);
    }
    FOR_EACH(move, setup, MOVE) {
        AUTO_CLOSE int tree = trees[move - setup->items];
        split_record(move, target);
        if (strcmp(target, "/") == 0)
            become_root(tree);
        else
            move_into_place(tree, target, move->number[1] & MAKES_TARGET);
    }
    free(trees);
}
