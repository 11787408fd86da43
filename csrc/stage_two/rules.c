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
    return record->kind == PIN || record->kind == MASK || record->kind == PROTECT;
}

/* A pin is about the symlink itself. The other rules are about where it leads. */
static struct identity find(const struct view *view, const struct record *rule, struct trail *trail)
{
    struct identity found = identify(view, rule->text);
    bool is_there = found.type && (found.type != S_IFLNK || found.is_placeholder);

    if (rule->kind != PIN && (trail->visit || !is_there))
        return follow(view, rule->text, trail);
    snprintf(trail->real, sizeof trail->real, "%s", rule->text);
    trail->rest[0] = '\0';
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
    if (!found.type)
        return ABSENT;
    if (needs_only_a_pin(rule, &found, &trail) && rule->number[0] & ALIAS)
        return ABSENT; /* it leads nowhere */
    if (needs_only_a_pin(rule, &found, &trail))
        return found.read_only || is_same(&found, pinned) ? HELD : LOOSE;
    return (rule->kind == MASK ? found.is_blank : found.read_only) ? HELD : LOOSE;
}

static bool has_failed_to_pin;

static void pin_if_writable(const struct view *view, const char *part)
{
    struct identity found = identify(view, part);

    if (found.type && !found.read_only && pin(view, part) < 0 && errno != ENOENT)
        has_failed_to_pin = true;
}

static int mount_rule(const struct view *view, const struct record *rule, const char *path,
                      const struct identity *found, bool has_passage)
{
    char passage[24];

    /* Inside, a placeholder is an empty file, which upsets no program that copies the tree. */
    if (rule->kind == PROTECT)
        return found->is_placeholder ? cover(view, path, "empty") : make_read_only(view, path);
    if (found->type != S_IFDIR)
        return cover(view, path, "file");
    snprintf(passage, sizeof passage, "%" PRIu64, rule->number[2]);
    return cover(view, path, has_passage && rule->number[2] ? passage : "folder");
}

int enforce(const struct view *view, const struct record *rule, struct identity *pinned,
            bool late)
{
    struct trail trail;
    struct identity found;

    trail.visit = NULL;
    for (int made = 0; !(found = find(view, rule, &trail)).type; made++) {
        enum placeholder_kind kind = trail.rest[0] ? AS_FOLDER : rule->number[1];
        errno = ENOENT;
        if (!(rule->number[0] & NEEDS_PLACEHOLDER) || made == PATH_MAX ||
            (make_placeholder(view, trail.real, kind) < 0 && errno != EEXIST))
            return -1;
    }
    bool has_moved = strcmp(trail.real, rule->text) != 0;
    bool only_a_pin = needs_only_a_pin(rule, &found, &trail);
    if (only_a_pin)
        *pinned = found;
    errno = EINVAL;
    if (!trail.real[0] || (only_a_pin ? pin(view, trail.real)
                                      : mount_rule(view, rule, trail.real, &found, !late)) < 0)
        return -1;
    /* Only now, since until the mount above the path is open to the command. */
    has_failed_to_pin = false;
    trail.visit = pin_if_writable;
    if (has_moved && rule->kind != PIN)
        follow(view, rule->text, &trail);
    return has_failed_to_pin ? -1 : 0;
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
