#include "stage_two/socket_calls.h"

#include "stage_two/channel.h"
#include "stage_two/denials.h"
#include "stage_two/lent_sockets.h"
#include "stage_two/open_sockets.h"
#include "stage_two/own_servers.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/time.h>
#include <unistd.h>

/* Both lists are short-lived, so the newest entry simply takes the place of the oldest. */
enum { REMEMBERED = 32 };

static struct outcome {
    uint64_t socket;
    struct address address;
    int error;
} missed[REMEMBERED];

/* A server may leave the folder that it bound its socket in, before it listens. */
static struct binding {
    uint64_t socket;
    int folder;
} bindings[REMEMBERED];

static bool is_unix_name(const struct address *address)
{
    return address->any.sa_family == AF_UNIX && address->length > sizeof(sa_family_t) &&
           address->length <= sizeof address->local;
}

static bool is_unix_path(const struct address *address)
{
    return is_unix_name(address) && address->local.sun_path[0] != '\0';
}

/* A path may fill sun_path, and then ends in the zeros after it. */
static char *path_in(struct address *address)
{
    return address->bytes + offsetof(struct sockaddr_un, sun_path);
}

void keep_outcome(const struct attempt *attempt, int error)
{
    static size_t next;

    if (error == 0 || error == EINPROGRESS)
        missed[next++ % REMEMBERED] = (struct outcome){attempt->socket, attempt->address, error};
}

static bool take_outcome(const struct attempt *attempt, int *error)
{
    for (struct outcome *each = missed; each < missed + REMEMBERED; each++) {
        if (each->socket == attempt->socket) {
            each->socket = 0;
            *error = each->error;
            return memcmp(&each->address, &attempt->address, sizeof each->address) == 0;
        }
    }
    return false;
}

static int admit_path(const struct caller *caller, struct address *address, int type, int *held,
                      const struct records *setup)
{
    char name[MAX_TARGET + 1] = {0};

    if ((*held = open_as_caller(caller, path_in(address))) < 0)
        return errno;
    *address = address_of(*held);
    if (is_open_file(*held) || find_record(setup, ANY_SOCKET))
        return 0;
    /* A server takes ECONNREFUSED as leave to remove a stale file. */
    int error = knock(address, type);
    if (error || is_open_file(*held)) /* it may have begun to listen just now */
        return error;
    ssize_t length = readlink(path_in(address), name, MAX_TARGET);
    FOR_EACH(folder, setup, QUIET_SOCKETS)
        if (strncmp(name, folder->text, strlen(folder->text)) == 0)
            return EACCES;
    report_closed_socket(name, length > 0 && length < MAX_TARGET ? (size_t)length : 0);
    return EACCES;
}

static int admit_abstract(struct address *address, int type, int *held)
{
    int error = knock(address, type);

    if (error || (*held = hold_own_abstract(address, type)) >= 0)
        return error;
    return EPERM;
}

/* Returns 0 if `address` may be connected to, as it then stands, for as long as `held` is open. */
static int admit(const struct caller *caller, int socket, struct address *address, int *held,
                 const struct records *setup)
{
    int type = socket_option(socket, SO_TYPE);

    if (socket_option(socket, SO_DOMAIN) != AF_UNIX)
        return EAFNOSUPPORT;
    if (is_unix_path(address))
        return admit_path(caller, address, type, held, setup);
    return find_record(setup, SHARED_ABSTRACT) ? admit_abstract(address, type, held) : 0;
}

/* The flag is the command's too, but the thread that owns the socket is waiting for us. */
static int connect_at_once(int socket, const struct address *address, bool blocking)
{
    if (blocking)
        ioctl(socket, FIONBIO, &(int){1});
    cut_waits_short(true);
    int error = connect(socket, &address->any, address->length) < 0 ? errno : 0;
    if (blocking && error == EINPROGRESS) /* on loopback it is over by now */
        error = connect(socket, &address->any, address->length) < 0 ? errno : 0;
    cut_waits_short(false);
    if (blocking)
        ioctl(socket, FIONBIO, &(int){0});
    return error;
}

static bool has_timed_out(int socket, uint64_t waited)
{
    struct timeval limit = {0};

    getsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, &(socklen_t){sizeof limit});
    return timerisset(&limit) &&
           (double)waited >= (double)limit.tv_sec * 1e6 + (double)limit.tv_usec;
}

/* Even a socket that does not block waits here, for the moment that the proxy takes to answer. */
static int connect_to_launcher(int socket, struct attempt *attempt, const struct way *way,
                               uint64_t now, const struct records *setup)
{
    int error = way->route == TO_PROXY ? ask_proxy(&attempt->question, &way->destination, now, setup) : 0;

    if (error)
        return error;
    error = connect_at_once(socket, &way->address, !(fcntl(socket, F_GETFL) & O_NONBLOCK));
    if (error == EINPROGRESS)
        error = connect_at_once(socket, &way->address, false);
    if (error == EINTR || error == EALREADY)
        return MUST_WAIT;
    return error ? error : send_preamble(socket, way, setup);
}

int try_connect(int listener, struct attempt *attempt, uint64_t now, const struct records *setup)
{
    const __u64 *arguments = attempt->call.data.args;
    struct caller caller = find_caller((pid_t)attempt->call.pid);
    AUTO_CLOSE int socket = copy_descriptor(&caller, (int)arguments[0]);
    AUTO_CLOSE int held = -1; /* what keeps the address from coming to mean another socket */
    uint64_t earlier = attempt->socket;
    bool only_redirects = find_record(setup, ONLY_REDIRECT);
    int error = 0;

    if (socket < 0 ||
        copy_address(&caller, arguments[1], (int)arguments[2], &attempt->address) < 0 ||
        !(attempt->socket = cookie_of(socket)))
        return only_redirects ? LEFT_TO_KERNEL : errno;
    /* Only while the call still waits is its pid surely the caller's. */
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &attempt->call.id) < 0)
        return ESRCH;
    if (earlier && earlier != attempt->socket) /* another thread has closed it */
        return EBADF;
    if (take_outcome(attempt, &error))
        return error;

    struct way way = choose_way(socket, &attempt->address, setup);
    struct address address = way.address;
    if (way.route == NOWHERE)
        return way.error;
    if (way.route == TO_PROXY || way.route == TO_LISTENER || way.route == TO_NAMES)
        return connect_to_launcher(socket, attempt, &way, now, setup);
    if (way.route == AS_AIMED && only_redirects)
        return LEFT_TO_KERNEL;

    bool is_unix = is_unix_name(&address), blocking = !(fcntl(socket, F_GETFL) & O_NONBLOCK);
    int refusal = is_unix ? admit(&caller, socket, &address, &held, setup) : 0;
    error = refusal ? refusal : connect_at_once(socket, &address, blocking);
    if (error == EPERM && is_unix && !is_unix_path(&address)) /* from us, or from Landlock */
        report_closed_socket(path_in(&address), address.length - sizeof(sa_family_t));
    if (error == EINTR)
        return MUST_WAIT;
    if (refusal || !blocking || error != (is_unix ? EAGAIN : EALREADY))
        return error;
    if (has_timed_out(socket, now - attempt->began))
        return is_unix ? EAGAIN : EINPROGRESS;
    return MUST_WAIT;
}

int prepare_lent_bind(const struct seccomp_notif *call, const struct records *setup)
{
    struct caller caller = {.thread = (pid_t)call->pid, .pidfd = -1};
    AUTO_CLOSE int socket = copy_descriptor(&caller, (int)call->data.args[0]);
    struct address address;

    sweep_lent_sockets(true); /* a closed one may hold this very port */
    if (!find_record(setup, SHARED_LOOPBACK) || socket_option(socket, SO_PROTOCOL) != IPPROTO_UDP) {
        watch_lent_socket(cookie_of(socket), true);
        return LEFT_TO_KERNEL;
    }
    /* It has a port already, and can serve nobody. */
    if (copy_address(&caller, call->data.args[1], (int)call->data.args[2], &address) < 0)
        return errno;
    return address.any.sa_data[0] || address.any.sa_data[1] ? EACCES : 0;
}

void prepare_lent_listen(const struct seccomp_notif *call, const struct records *setup)
{
    AUTO_CLOSE int socket = copy_lent_socket((pid_t)call->pid, (int)call->data.args[0]);

    if (find_record(setup, SHARED_LOOPBACK) && socket_option(socket, SO_PROTOCOL) == IPPROTO_TCP)
        claim_server(socket, (int)call->data.args[1]);
    else
        listen(socket, (int)call->data.args[1]);
    watch_lent_socket(cookie_of(socket), true);
}

void note_bind(const struct seccomp_notif *call)
{
    static size_t next;
    struct caller caller = find_caller((pid_t)call->pid);
    struct address address;

    if (copy_address(&caller, call->data.args[1], (int)call->data.args[2], &address) < 0 ||
        !is_unix_path(&address))
        return;
    AUTO_CLOSE int socket = copy_descriptor(&caller, (int)call->data.args[0]);
    struct binding *binding = &bindings[next++ % REMEMBERED];
    if (binding->socket)
        close_if_open(&binding->folder);
    if ((binding->socket = cookie_of(socket)))
        binding->folder = open_as_caller(&caller, dirname(path_in(&address)));
}

/* Returns the file that a socket is probably bound to. claim_file does not take it on trust. */
static int open_bound_file(const struct caller *caller, uint64_t socket, const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    int file = -1;

    for (struct binding *each = bindings; each < bindings + REMEMBERED; each++) {
        if (socket && each->socket == socket) {
            if (file < 0)
                file = openat(each->folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
            close_if_open(&each->folder);
            each->socket = 0;
        }
    }
    return file >= 0 ? file : open_as_caller(caller, path);
}

void note_listen(const struct seccomp_notif *call)
{
    struct caller caller = find_caller((pid_t)call->pid);
    AUTO_CLOSE int socket = copy_descriptor(&caller, (int)call->data.args[0]);
    struct address name = {.length = sizeof name.bytes};

    if (getsockname(socket, &name.any, &name.length) < 0)
        return;
    if (name.length == sizeof name.local + 1) /* the kernel counts the zero after a full path */
        name.length--;
    if (!is_unix_path(&name) || socket_option(socket, SO_ACCEPTCONN) != 0)
        return;
    AUTO_CLOSE int file = open_bound_file(&caller, cookie_of(socket), path_in(&name));
    if (file < 0)
        return;
    claim_file(socket, file);
    /* Clients may come before the kernel repeats this, which makes the caller their peer. */
    listen(socket, (int)call->data.args[1]);
}
