/* The tightening that happens inside the view. */
#include "stage_two/walls.h"

#include "core/privileges.h"
#include "stage_two/channel.h"
#include "stage_two/connector.h"
#include "stage_two/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

/* Verdicts that depend on whether a listener could be had. pysbx/plan/seccomp/syscalls.py gives
 * them. Left as they are, they let nothing through. */
enum {
    REPORT = SECCOMP_RET_USER_NOTIF,
    TO_LISTENER = SECCOMP_RET_USER_NOTIF | 1,     /* and allowed without one */
    NEEDS_CONNECTOR = SECCOMP_RET_USER_NOTIF | 2, /* allowed with one, and refused without */
    REFUSE = SECCOMP_RET_ERRNO | EPERM,
};

static bool is_capable; /* of CAP_SYS_PTRACE, for the connector to read non-dumpable callers */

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

static void require_no_capabilities(void)
{
    if (must(sbx_holds_capabilities(), "read the capabilities", NULL)) {
        errno = EPERM;
        fail("go on while holding a capability", NULL);
    }
}

void restrict_self(const struct records *setup)
{
    const struct record *connector = find_record(setup, CONNECTOR);

    if (find_record(setup, UNCONFINED))
        return;
    must(sbx_no_new_privs(), "set no_new_privs", NULL);
    apply_landlock(setup);
    if (connector && connector->number[0])
        is_capable = must(drop_capabilities_but(CAP_SYS_PTRACE), "drop capabilities", NULL);
    else if (find_record(setup, DROP_CAPABILITIES))
        must(sbx_drop_capabilities(), "drop capabilities", NULL);
    if (!is_capable)
        require_no_capabilities();
    prepare_guard(setup);
    prepare_connector(setup, is_capable);
}

/* Installs the planned filter with its open verdicts settled, and returns any listener, or -1. */
static int install(const struct records *setup, uint32_t to_listener, uint32_t needs_connector,
                   uint32_t report)
{
    static struct sock_filter program[SBX_MAX_INSTRUCTIONS];
    const struct record *filter = find_record(setup, FILTER);

    errno = EPROTO;
    int size = filter ? decode_hex(filter->text, (unsigned char *)program, sizeof program) : -1;
    size_t length = (size_t)must(size, "read the seccomp filter", NULL) / sizeof *program;

    for (struct sock_filter *step = program; step < program + length; step++) {
        if (step->code != (BPF_RET | BPF_K))
            continue;
        if (step->k == TO_LISTENER)
            step->k = to_listener;
        else if (step->k == NEEDS_CONNECTOR)
            step->k = needs_connector;
        else if (step->k == REPORT)
            step->k = report;
    }
    unsigned flags = report == REPORT ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0;
    return sbx_seccomp_install(program, length, flags);
}

int install_filter(const struct records *setup, bool can_listen)
{
    int listener = -1;

    if (find_record(setup, UNCONFINED))
        return -1;
    if (is_capable) {
        must(sbx_drop_capabilities(), "drop capabilities", NULL);
        require_no_capabilities();
    }
    if (can_listen)
        listener = install(setup, REPORT, SECCOMP_RET_ALLOW, REPORT);
    if (listener >= 0)
        return listener;
    /* A chain of filters has one listener at most, and a container may have taken it. */
    errno = ENOTSUP;
    if (has_guard())
        fail("use a seccomp listener and /proc, as the container profile must", NULL);
    FOR_EACH(grant, setup, GRANT_SOCKET)
        fail("intercept connections, which it must do to grant only", grant->text);
    must(install(setup, SECCOMP_RET_ALLOW, REFUSE, REFUSE), "install the seccomp filter", NULL);
    return -1;
}
