/* Before Linux 7.1, Landlock cannot tell the host's Unix sockets from the command's, and a filter
 * cannot read an address. So the filter sends every connect here, and the connector makes the
 * connection itself, on a copy of the socket and from a copy of the address. It never lets a
 * connect go on after checking it, since another thread could then change either one.
 *
 * On any kernel, it also redirects connections to the proxy: see redirect.c.
 *
 * It runs on the listener thread, which is not under the filter. It never waits for a server: a
 * connect that would block is tried again a little later. */
#include "stage_two/connector.h"

#include "core/syscalls.h"
#include "stage_two/channel.h"
#include "stage_two/denials.h"
#include "stage_two/guard.h"
#include "stage_two/lent_sockets.h"
#include "stage_two/open_sockets.h"
#include "stage_two/socket_calls.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

enum { SHORTEST_PAUSE_US = 200, LONGEST_PAUSE_US = 20000, SUSPECT_US = 1000000 };

static struct {
    const struct records *setup; /* NULL if there is to be no connector */
    bool capable;
    int listener;
    struct attempt *waiting;
    size_t count, capacity;
} connector;

/* A signal can take the caller away from its answer, and it then repeats the call. Now and then the
 * kernel does not tell us so, and a thread that signals keep hitting would get EISCONN. */
static void finish(const struct attempt *attempt, int error, uint64_t now)
{
    static struct {
        uint32_t thread;
        uint64_t when;
    } last_hit;
    bool was_hit = !answer_call(connector.listener, &attempt->call, error);
    bool is_suspect = last_hit.thread == attempt->call.pid && now - last_hit.when < SUSPECT_US;

    if (was_hit) {
        last_hit.thread = attempt->call.pid;
        last_hit.when = now;
    }
    bool may_repeat = was_hit || (is_suspect && error == 0);
    if (may_repeat)
        keep_outcome(attempt, error);
    if (error == 0 || error == EINPROGRESS)
        watch_lent_socket(attempt->socket, !may_repeat);
}

/* Returns whether the attempt is over. */
static bool advance(struct attempt *attempt)
{
    uint64_t now = now_us(), pause = SHORTEST_PAUSE_US + (now - attempt->began) / 16;
    int error = try_connect(connector.listener, attempt, now, connector.setup);

    attempt->due = now + (pause < LONGEST_PAUSE_US ? pause : LONGEST_PAUSE_US);
    if (error == MUST_WAIT)
        return false;
    close_if_open(&attempt->question.fd);
    if (error == LEFT_TO_KERNEL)
        let_through(connector.listener, &attempt->call);
    else
        finish(attempt, error, now);
    return true;
}

static void begin_attempt(const struct seccomp_notif *call)
{
    struct attempt attempt = {.call = *call, .question.fd = -1, .began = now_us()};

    if (advance(&attempt))
        return;
    if (connector.count == connector.capacity) {
        size_t capacity = connector.capacity * 2 + 16;
        struct attempt *waiting = realloc(connector.waiting, capacity * sizeof *waiting);
        if (!waiting) {
            close_if_open(&attempt.question.fd);
            answer_call(connector.listener, call, ENOMEM);
            return;
        }
        connector.waiting = waiting;
        connector.capacity = capacity;
    }
    connector.waiting[connector.count++] = attempt;
}

bool retry_connects(struct timespec *pause)
{
    uint64_t next = sweep_lent_sockets(false);

    if (connector.count == 0 && !next)
        return false;
    uint64_t now = now_us();
    size_t kept = 0;

    if (connector.count && (!next || next > now + LONGEST_PAUSE_US))
        next = now + LONGEST_PAUSE_US;
    for (size_t i = 0; i < connector.count; i++) {
        struct attempt attempt = connector.waiting[i];

        if (attempt.due <= now && advance(&attempt))
            continue;
        next = attempt.due < next ? attempt.due : next;
        connector.waiting[kept++] = attempt;
    }
    connector.count = kept;
    *pause = (struct timespec){.tv_nsec = next > now ? (long)(next - now) * 1000 : 0};
    return true;
}

bool serve_socket_call(const struct seccomp_notif *call)
{
    int listener = connector.listener, error;

    switch (call->data.nr) {
    case SYS_connect:
        begin_attempt(call);
        break;
    case SYS_bind:
        note_bind(call);
        error = has_guard() ? prepare_lent_bind(call, connector.setup) : LEFT_TO_KERNEL;
        if (error == LEFT_TO_KERNEL)
            let_through(listener, call);
        else
            answer_call(listener, call, error);
        break;
    case SYS_listen:
        note_listen(call);
        if (has_guard())
            prepare_lent_listen(call, connector.setup);
        let_through(listener, call);
        break;
    case SYS_prctl:
        /* Without the capability, a process that became non-dumpable could never connect again. */
        if (connector.capable)
            let_through(listener, call);
        else
            answer_call(listener, call, 0);
        break;
    default:
        return false;
    }
    return true;
}

static void interrupt(int signal)
{
    (void)signal;
}

/* For cut_waits_short. The supervisor's own thread has every signal blocked. */
static void take_alarms(void)
{
    sigset_t alarms;

    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    must(sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL), "take alarms", NULL);
    pthread_sigmask(SIG_UNBLOCK, &alarms, NULL);
}

void prepare_connector(const struct records *setup, bool capable)
{
    const struct record *wanted = find_record(setup, CONNECTOR);

    if (wanted && (capable || !wanted->number[1]) && can_read_callers()) {
        prepare_open_sockets(setup);
        connector.setup = setup;
        connector.capable = capable;
    }
}

bool has_connector(void)
{
    return connector.setup != NULL;
}

void start_connector(int listener)
{
    connector.listener = listener;
    take_alarms();
}
