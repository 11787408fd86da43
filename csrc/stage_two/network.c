/* A socket stays in the network namespace where it was made, whoever holds it. So the launcher
 * serves the sandbox's loopback from outside, with sockets that are made here. */
#include "stage_two/network.h"

#include "stage_two/channel.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static int tcp_socket(bool version_6)
{
    return socket(version_6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

static int listen_on_loopback(int fd, bool version_6, uint16_t port)
{
    struct sockaddr_in four = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 six = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int bound = version_6 ? bind(fd, (struct sockaddr *)&six, sizeof six)
                          : bind(fd, (struct sockaddr *)&four, sizeof four);

    return bound < 0 ? -1 : listen(fd, SOMAXCONN);
}

/* On a shared loopback the planned ports may be taken, so each socket gets a free one. */
static uint16_t *real_ports, real_question_port;

uint16_t real_port(uint16_t planned)
{
    return real_ports ? real_ports[planned] : 0;
}

uint16_t question_port(void)
{
    return real_question_port;
}

static uint16_t hand_over_on_a_free_port(int type)
{
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    AUTO_CLOSE int fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&name, sizeof name) < 0 ||
        getsockname(fd, (struct sockaddr *)&name, &(socklen_t){sizeof name}) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        fail("listen on the loopback", NULL);
    send_event((struct sbx_header){.kind = SBX_LISTENER}, NULL, 0, fd);
    return ntohs(name.sin_port);
}

static void hand_over_on_free_ports(const struct records *setup)
{
    if (!(real_ports = calloc(UINT16_MAX + 1, sizeof *real_ports)))
        fail("listen on the loopback", NULL);
    FOR_EACH(record, setup, LISTEN)
        real_ports[(uint16_t)record->number[1]] = hand_over_on_a_free_port(SOCK_STREAM);
    if (find_record(setup, UDP_SOCKET))
        real_question_port = hand_over_on_a_free_port(SOCK_DGRAM);
}

void hand_over_listeners(const struct records *setup)
{
    if (find_record(setup, SHARED_LOOPBACK)) {
        hand_over_on_free_ports(setup);
        return;
    }
    FOR_EACH(record, setup, LISTEN) {
        bool version_6 = record->number[0] == 6, optional = record->number[2];
        uint16_t port = (uint16_t)record->number[1];
        char name[8];

        snprintf(name, sizeof name, "%u", port);
        AUTO_CLOSE int fd = tcp_socket(version_6);
        bool listening = fd >= 0 && listen_on_loopback(fd, version_6, port) == 0;
        if (!listening && !optional)
            fail("listen on port", name);
        send_event((struct sbx_header){.kind = SBX_LISTENER}, NULL, 0, listening ? fd : -1);
    }
    /* The launcher binds these. It owns the namespace, so it may take port 53, and we may not. */
    FOR_EACH(record, setup, UDP_SOCKET) {
        AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        must(fd, "make a socket for the proxy", NULL);
        send_event((struct sbx_header){.kind = SBX_LISTENER}, NULL, 0, fd);
    }
}

bool serve_dialer(int dialer)
{
    char version;

    if (read(dialer, &version, 1) != 1)
        return false;
    AUTO_CLOSE int fd = tcp_socket(version == '6');
    send_packet(dialer, &version, 1, fd);
    return true;
}
