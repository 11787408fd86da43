#include "stage_two/rules.h"

#include "stage_two/channel.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool is_rule(const struct record *record)
{
    return record->kind == PIN || record->kind == MASK || record->kind == PROTECT ||
           record->kind == STAND_IN;
}

/* A pin is about the symlink itself. The other rules are about where it leads. */
static struct identity find(const struct view *view, const struct record *rule, struct trail *trail)
{
    struct identity found = identify(view, rule->text);
    bool is_there = found.type && (found.type != S_IFLNK || found.is_placeholder);

    if (rule->kind != PIN && (trail->visit || !is_there))
        return follow(view, rule->text, trail);
    trail->is_too_long = !copy_path(trail->real, rule->text, strlen(rule->text));
    trail->rest[0] = '\0';
    trail->first_link = (struct identity){0};
    return found;
}

/* Nothing can be mounted on a symlink, nor below a file. While they stay, nothing needs to be. */
static bool needs_only_a_pin(const struct record *rule, const struct identity *found,
                             const struct trail *trail)
{
    return rule->kind == PIN || found->type == S_IFLNK || trail->rest[0];
}

enum state inspect(const struct view *view, const struct record *rule, const struct identity *pinned)
{
    struct trail trail;

    trail.visit = NULL;
    struct identity found = find(view, rule, &trail);
    const struct identity *link = &trail.first_link;
    if (trail.is_too_long)
        return LOOSE;
    /* Wherever a new symlink leads now, the command could point it somewhere else. */
    if (link->type && !link->read_only && !(rule->number[0] & ALIAS) && !is_same(link, pinned))
        return LOOSE;
    if (!found.type)
        return ABSENT;
    if (needs_only_a_pin(rule, &found, &trail) && link->type)
        return rule->number[0] & ALIAS ? ABSENT : HELD; /* it leads nowhere */
    if (needs_only_a_pin(rule, &found, &trail))
        return found.read_only || is_same(&found, pinned) ? HELD : LOOSE;
    if (rule->kind == STAND_IN && found.device == rule->number[2] && found.inode == rule->number[3])
        return HELD;
    if (rule->number[0] & UNLESS_LAYERED && found.is_layered)
        return HELD;
    return (rule->kind == MASK ? found.is_blank : found.read_only) ? HELD : LOOSE;
}

static bool has_failed_to_pin;

static void pin_if_writable(const struct view *view, const char *part)
{
    struct identity found = identify(view, part);

    if (found.type && !found.read_only && pin(view, part) < 0)
        has_failed_to_pin = true;
}

static int mount_rule(const struct view *view, const struct record *rule, const char *path,
                      const struct identity *found, bool may_use_staged)
{
    bool is_folder = found->type == S_IFDIR, has_text = rule->number[0] & WITH_TEXT;
    char staged[24];

    /* Inside, a placeholder is an empty file, which upsets no program that copies the tree. */
    if (rule->kind != MASK)
        return found->is_placeholder ? cover(view, path, "empty") : make_read_only(view, path);
    snprintf(staged, sizeof staged, "%" PRIu64, rule->number[2]);
    if (may_use_staged && rule->number[2] && is_folder != has_text)
        return cover(view, path, staged);
    if (rule->number[0] & READABLE)
        return cover(view, path, is_folder ? "readable-folder" : "readable-file");
    return cover(view, path, is_folder ? "folder" : "file");
}

static int apply(const struct view *view, const struct record *rule, const struct identity *found,
                 const struct trail *trail, bool late)
{
    errno = trail->is_too_long ? ENAMETOOLONG : EINVAL;
    if (trail->is_too_long || !trail->real[0]) /* a symlink may have led to the root */
        return -1;
    if (needs_only_a_pin(rule, found, trail))
        return pin(view, trail->real);
    return mount_rule(view, rule, trail->real, found, !late);
}

int enforce(const struct view *view, const struct record *rule, struct identity *pinned,
            bool late)
{
    struct trail trail;
    struct identity found;
    int result = 0;

    trail.visit = NULL;
    for (int made = 0; result == 0 && !(found = find(view, rule, &trail)).type; made++) {
        enum placeholder_kind kind = trail.rest[0] ? AS_FOLDER : rule->number[1];
        errno = trail.is_too_long ? ENAMETOOLONG : ENOENT;
        if (trail.is_too_long || !(rule->number[0] & NEEDS_PLACEHOLDER) || made == PATH_MAX ||
            (make_placeholder(view, trail.real, kind) < 0 && errno != EEXIST))
            result = -1;
    }
    if (result == 0)
        result = apply(view, rule, &found, &trail, late);
    if (result == 0 && needs_only_a_pin(rule, &found, &trail))
        *pinned = found;
    if (!trail.first_link.type)
        return result;
    /* Only now, since until the mount above the path is open to the command. */
    int error = errno;
    has_failed_to_pin = false;
    trail.visit = pin_if_writable;
    follow(view, rule->text, &trail);
    if (has_failed_to_pin)
        return -1;
    *pinned = trail.first_link;
    errno = error;
    return result;
}

static bool is_listed(const struct view *view, char *path, char *name)
{
    name[-1] = '\0';
    DIR *folder = fdopendir(open_in_view(view, path, O_RDONLY | O_DIRECTORY));
    size_t length = strcspn(name, "/");
    bool is_found = false;

    name[-1] = '/';
    for (struct dirent *entry; folder && !is_found && (entry = readdir(folder));)
        is_found = strncmp(entry->d_name, name, length) == 0 && !entry->d_name[length];
    if (folder)
        closedir(folder);
    return is_found;
}

/* A mount hangs on one directory entry, and FUSE or a network file system may keep another for
 * each spelling of the name. */
bool holds_in_any_case(const struct view *view, const struct record *rule)
{
    static char local_folder[PATH_MAX];
    struct record other = *rule;
    char path[PATH_MAX];
    int length = (int)(strrchr(rule->text, '/') - rule->text);

    snprintf(path, sizeof path, "%.*s", length, rule->text);
    if (rule->kind == PIN || strcmp(path, local_folder) == 0)
        return true;
    struct identity folder = identify(view, path);
    if (folder.type != S_IFDIR)
        return true; /* the rule rests on a pin further up, or on nothing yet */
    if (folder.is_local) {
        strcpy(local_folder, path);
        return true;
    }
    other.text = path;
    for (const char *name = rule->text; (name = strchr(name, '/')); ) {
        snprintf(path, sizeof path, "%s", rule->text);
        char *changed = path + (++name - rule->text);
        for (char *at = changed; *at && *at != '/'; at++)
            *at = (char)(islower((unsigned char)*at) ? toupper(*at) : tolower((unsigned char)*at));
        if (inspect(view, &other, &(struct identity){0}) != LOOSE)
            continue;
        /* If the folder lists both spellings, they are two files. */
        if (!is_listed(view, path, changed))
            return false;
        snprintf(path, sizeof path, "%s", rule->text);
        if (!is_listed(view, path, changed))
            return false;
    }
    return true;
}
