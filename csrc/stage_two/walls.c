/* The tightening that happens inside the view. */
#include "stage_two/walls.h"

#include "stage_two/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

static void grant_stream(int ruleset, int fd, uint64_t rights)
{
    /* Pipes and sockets are outside every file system, so Landlock never stops them. */
    if (sbx_landlock_grant(ruleset, fd, rights) < 0 && errno != EBADFD)
        fail("grant an output stream to Landlock", NULL);
}

static void apply_landlock(const struct records *setup)
{
    const struct record *rights = find_record(setup, LANDLOCK);

    if (!rights)
        return;
    AUTO_CLOSE int ruleset = sbx_landlock_create(rights->number[0], rights->number[1]);
    must(ruleset, "create a Landlock ruleset", NULL);
    FOR_EACH(grant, setup, GRANT) {
        AUTO_CLOSE int fd = (int)must(sbx_open_exact(grant->text, O_PATH), "open", grant->text);
        must(sbx_landlock_grant(ruleset, fd, grant->number[0]), "grant to Landlock", grant->text);
    }
    FOR_EACH(grant, setup, GRANT_FD)
        grant_stream(ruleset, (int)grant->number[0], grant->number[1]);
    must(sbx_landlock_enforce(ruleset, false), "enforce the Landlock ruleset", NULL);
}

void restrict_self(const struct records *setup)
{
    if (find_record(setup, UNCONFINED))
        return;
    must(sbx_no_new_privs(), "set no_new_privs", NULL);
    apply_landlock(setup);
    if (find_record(setup, DROP_CAPABILITIES))
        must(sbx_drop_capabilities(), "drop capabilities", NULL);
    if (must(sbx_holds_capabilities(), "read the capabilities", NULL)) {
        errno = EPERM;
        fail("go on while holding a capability", NULL);
    }
}

int install_filter(const struct records *setup)
{
    static struct sock_filter program[SBX_MAX_INSTRUCTIONS];
    const struct record *filter = find_record(setup, FILTER);

    if (find_record(setup, UNCONFINED))
        return -1;
    errno = EPROTO;
    int size = filter ? decode_hex(filter->text, (unsigned char *)program, sizeof program) : -1;
    size_t length = (size_t)must(size, "read the seccomp filter", NULL) / sizeof *program;

    if (find_record(setup, REPORT_DENIALS)) {
        int listener = sbx_seccomp_install(program, length, SECCOMP_FILTER_FLAG_NEW_LISTENER);
        if (listener >= 0)
            return listener;
    }
    /* A chain of filters has one listener at most, and a container may have taken it. */
    for (size_t i = 0; i < length; i++)
        if (program[i].code == (BPF_RET | BPF_K) && program[i].k == SECCOMP_RET_USER_NOTIF)
            program[i].k = SECCOMP_RET_ERRNO | EPERM;
    must(sbx_seccomp_install(program, length, 0), "install the seccomp filter", NULL);
    return -1;
}
