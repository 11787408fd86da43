/* With no network namespace, two things keep the command in. Each of its sockets is tied to the
 * loopback device, which takes a capability to undo, so no packet leaves or arrives from outside.
 * And the connector makes a connection only to a port where nobody else listens.
 *
 * A datagram names its address in memory, where no filter can read it, and could reach the
 * container's name server. So a UDP socket cannot send at all. Programs still need one, to ask
 * about the network's devices. */
#include "stage_two/own_servers.h"

#include "stage_two/channel.h"
#include "stage_two/open_sockets.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>

enum { PORTS = 1 << 16, SERVERS_ON_A_PORT = 8 };

/* The cookies of the latest own servers on each port. All supervisors share this memory. */
static _Atomic uint64_t (*servers)[SERVERS_ON_A_PORT];

void prepare_own_servers(void)
{
    servers = mmap(NULL, PORTS * sizeof *servers, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (servers == MAP_FAILED)
        fail("make the list of servers", NULL);
}

static uint16_t port_of(int socket)
{
    struct sockaddr_in6 name = {0}; /* both families have the port in the same place */

    getsockname(socket, (struct sockaddr *)&name, &(socklen_t){sizeof name});
    return ntohs(name.sin6_port);
}

/* Binding it now keeps the command from sharing a port with a server of the container. The last
 * step proves that this kernel does refuse to send, with a packet that is aimed at the socket. */
static int mute(int socket, int family)
{
    struct sockaddr_in6 any = {.sin6_family = (sa_family_t)family};

    if (bind(socket, (struct sockaddr *)&any, sizeof any) < 0)
        return errno;
    shutdown(socket, SHUT_WR); /* it takes effect, though it complains that there is no peer */
    struct sockaddr_in itself = {AF_INET, htons(port_of(socket)), {htonl(INADDR_LOOPBACK)}, {0}};
    ssize_t sent = sendto(socket, "", 0, MSG_NOSIGNAL, (struct sockaddr *)&itself, sizeof itself);
    return sent < 0 && errno == EPIPE ? 0 : EPROTONOSUPPORT;
}

int keep_to_loopback(int socket)
{
    int family = socket_option(socket, SO_DOMAIN), protocol = socket_option(socket, SO_PROTOCOL);

    if (family == AF_UNIX || family == AF_NETLINK)
        return 0;
    if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP)
        return EPROTONOSUPPORT;
    if (setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo") < 0)
        return errno;
    return protocol == IPPROTO_UDP ? mute(socket, family) : 0;
}

void claim_server(int socket, int backlog)
{
    if (listen(socket, backlog) < 0)
        return;
    _Atomic uint64_t *cookies = servers[port_of(socket)];
    uint64_t cookie = cookie_of(socket), oldest;
    size_t place;

    do {
        place = 0;
        for (size_t i = 1; i < SERVERS_ON_A_PORT; i++)
            place = cookies[i] < cookies[place] ? i : place;
        oldest = cookies[place];
    } while (!atomic_compare_exchange_strong(&cookies[place], &oldest, cookie));
}

static bool is_own(uint16_t port, const struct inet_diag_msg *server)
{
    uint64_t cookie = (uint64_t)server->id.idiag_cookie[1] << 32 | server->id.idiag_cookie[0];

    for (size_t i = 0; i < SERVERS_ON_A_PORT; i++)
        if (cookie && servers[port][i] == cookie)
            return true;
    return false;
}

/* Addresses are not compared: the command could listen on 127.0.0.2, beside a service's port. */
bool has_only_own_servers(uint16_t port)
{
    static _Alignas(struct nlmsghdr) char answer[8192];
    struct {
        struct nlmsghdr header;
        struct inet_diag_req body;
    } question = {
        {sizeof question, TCPDIAG_GETSOCK, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
        {.idiag_states = 1 << TCP_LISTEN, .id.idiag_sport = htons(port)},
    };
    AUTO_CLOSE int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    bool found = false;

    if (!port || send(kernel, &question, sizeof question, 0) < 0)
        return false;
    for (ssize_t length; (length = recv(kernel, answer, sizeof answer, MSG_DONTWAIT)) > 0;) {
        for (ssize_t at = 0; at < length;) {
            const struct nlmsghdr *part = (const void *)(answer + at);
            const void *body = part + 1;

            if (part->nlmsg_type == NLMSG_DONE)
                return found && *(const int *)body == 0;
            if (part->nlmsg_type != TCPDIAG_GETSOCK || !is_own(port, body))
                return false;
            found = true;
            at += NLMSG_ALIGN(part->nlmsg_len);
        }
    }
    return false;
}
