/* A program that knows nothing of proxies looks a name up, gets an address that stands for it, and
 * connects. The connector makes that connection to the proxy instead, and starts it with the
 * address that was meant. No port is taken for this, so the command can still listen on any.
 *
 * In a network namespace none of this is a wall: the proxy decides each connection again, whoever
 * names its destination. It is asked beforehand only so that a refused connect fails, instead of
 * being reset later. */
#include "stage_two/redirect.h"

#include "stage_two/channel.h"
#include "stage_two/network.h"
#include "stage_two/open_sockets.h"
#include "stage_two/own_servers.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>

enum { DNS_PORT = 53, ASK_AGAIN_US = 50000 };

static const uint8_t mapped_loopback[16] = {[10] = 0xFF, 0xFF, 127, 0, 0, 1};

static bool read_destination(const struct address *aimed, struct destination *destination)
{
    struct sockaddr_in four;
    struct sockaddr_in6 six;

    memcpy(&four, aimed->bytes, sizeof four);
    memcpy(&six, aimed->bytes, sizeof six);
    memcpy(destination->port, &four.sin_port, sizeof destination->port);
    if (aimed->any.sa_family == AF_INET && aimed->length >= sizeof four) {
        memcpy(destination->address, mapped_loopback, 12);
        memcpy(destination->address + 12, &four.sin_addr, 4);
        return true;
    }
    memcpy(destination->address, &six.sin6_addr, sizeof destination->address);
    return aimed->any.sa_family == AF_INET6 &&
           aimed->length >= offsetof(struct sockaddr_in6, sin6_scope_id);
}

/* The unspecified addresses count, since a connection to one stays on this machine. */
static bool is_loopback(const uint8_t address[16])
{
    static const uint8_t zeros[16];

    if (memcmp(address, mapped_loopback, 12) == 0)
        return address[12] == 127 || memcmp(address + 12, zeros, 4) == 0;
    return memcmp(address, zeros, 15) == 0 && address[15] <= 1;
}

static struct address loopback_address(int family, uint64_t port)
{
    struct sockaddr_in four = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = four.sin_port};
    struct address address = {.length = family == AF_INET ? sizeof four : sizeof six};

    memcpy(&six.sin6_addr, mapped_loopback, sizeof mapped_loopback);
    memcpy(address.bytes, family == AF_INET ? (void *)&four : (void *)&six, address.length);
    return address;
}

static bool has_own_server(const struct address *aimed)
{
    AUTO_CLOSE int probe = socket(aimed->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return bind(probe, &aimed->any, aimed->length) < 0 && errno == EADDRINUSE;
}

static bool leads_to_the_host(const struct address *aimed, uint64_t port,
                              const struct records *setup)
{
    FOR_EACH(record, setup, REDIRECT_LOOPBACK)
        if (record->number[0] == port)
            return !has_own_server(aimed);
    return false;
}

static struct way instead(struct way way, int socket, enum route route, uint64_t port)
{
    int family = way.address.any.sa_family;

    if (family == AF_INET6)
        setsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    way.route = route;
    way.address = loopback_address(family, port);
    return way;
}

static struct way nowhere(int error)
{
    return (struct way){.route = NOWHERE, .error = error};
}

/* This one is a wall. Only the sandbox's own servers are reached as aimed. */
static struct way way_on_shared_loopback(struct way way, int socket, uint16_t port,
                                         const struct records *setup)
{
    const struct record *proxy = find_record(setup, REDIRECT);
    const uint8_t *address = way.destination.address;
    bool is_local = is_loopback(address);
    /* The proxy decides the rest of 127.0.0.0/8 too. Docker translates 127.0.0.11:53 into its name
     * server's port, so a server of the command's own on port 53 would prove nothing there. */
    bool leads_out = !is_local || (address[12] == 127 && memcmp(address, mapped_loopback, 16) != 0);

    if (socket_option(socket, SO_TYPE) != SOCK_STREAM)
        return nowhere(ENETUNREACH);
    if (!leads_out && real_port(port))
        return instead(way, socket, TO_LISTENER, real_port(port));
    if (!leads_out && has_only_own_servers(port))
        return way;
    FOR_EACH(record, setup, REDIRECT_LOOPBACK)
        leads_out |= record->number[0] == port;
    if (proxy && port && (leads_out || port == DNS_PORT))
        return instead(way, socket, port == DNS_PORT ? TO_NAMES : TO_PROXY,
                       real_port((uint16_t)proxy->number[0]));
    return nowhere(is_local ? ECONNREFUSED : ENETUNREACH);
}

struct way choose_way(int socket, const struct address *aimed, const struct records *setup)
{
    const struct record *proxy = find_record(setup, REDIRECT);
    bool is_shared = find_record(setup, SHARED_LOOPBACK);
    struct way way = {.route = AS_AIMED, .address = *aimed};

    if (!proxy && !is_shared)
        return way;
    int family = socket_option(socket, SO_DOMAIN);
    if (!read_destination(aimed, &way.destination) || family != aimed->any.sa_family)
        return is_shared && family != AF_UNIX && family != AF_NETLINK ? nowhere(EAFNOSUPPORT) : way;
    uint16_t port = (uint16_t)(way.destination.port[0] << 8 | way.destination.port[1]);
    if (is_shared)
        return way_on_shared_loopback(way, socket, port, setup);
    int type = socket_option(socket, SO_TYPE);
    if (type == SOCK_DGRAM && port == DNS_PORT) /* where /etc/resolv.conf could not be replaced */
        return instead(way, socket, TO_RESOLVER, DNS_PORT);
    if (type == SOCK_STREAM && port &&
        (!is_loopback(way.destination.address) || leads_to_the_host(aimed, port, setup)))
        return instead(way, socket, TO_PROXY, proxy->number[0]);
    return way;
}

int ask_proxy(struct question *question, const struct destination *destination, uint64_t now,
              const struct records *setup)
{
    uint8_t error;

    if (question->is_granted)
        return 0;
    if (question->fd < 0) {
        uint64_t planned = find_record(setup, REDIRECT)->number[0];
        struct address proxy = loopback_address(AF_INET, question_port() ? question_port() : planned);

        question->fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (question->fd < 0 || connect(question->fd, &proxy.any, proxy.length) < 0)
            return errno;
    }
    if (recv(question->fd, &error, 1, 0) == 1) {
        question->is_granted = error == 0;
        return error;
    }
    if (errno != EAGAIN)
        return errno;
    if (!question->asked || now - question->asked >= ASK_AGAIN_US) { /* a full queue drops it */
        question->asked = now;
        send(question->fd, destination, sizeof *destination, 0);
    }
    return MUST_WAIT;
}

int send_preamble(int socket, const struct way *way, const struct records *setup)
{
    const struct record *key = find_record(setup, SHARED_LOOPBACK);
    uint8_t kind = way->route == TO_NAMES;
    struct iovec parts[] = {
        {key ? key->text : NULL, key ? strlen(key->text) : 0},
        {&kind, way->route != TO_LISTENER},
        {(void *)&way->destination, way->route == TO_PROXY ? sizeof way->destination : 0},
    };
    struct msghdr preamble = {.msg_iov = parts, .msg_iovlen = sizeof parts / sizeof *parts};

    return sendmsg(socket, &preamble, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
}
