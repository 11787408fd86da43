/* ssh knows no proxy variables, but it will talk through a program's standard streams. This one
 * runs inside the sandbox, asks the proxy on the loopback for a tunnel, and copies both ways. It
 * is a convenience with no more rights than the command, and never a wall.
 *
 * usage: proxy-connect PROXY_PORT HOST PORT */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_HOST = 255, MAX_LINE = 2048, CHUNK = 64 * 1024 };

static noreturn void fail(const char *what, const char *why)
{
    dprintf(STDERR_FILENO, "pysbx: %s: %s\n", what, why);
    exit(1);
}

static unsigned port_from(const char *text)
{
    char *end;
    long port = strtol(text, &end, 10);

    if (*end || port < 1 || port > 65535)
        fail(text, "not a port");
    return (unsigned)port;
}

static int dial_proxy(unsigned port)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int proxy = socket(AF_INET, SOCK_STREAM, 0), on = 1;

    if (proxy < 0 || connect(proxy, (struct sockaddr *)&address, sizeof address) < 0)
        fail("cannot reach the proxy", strerror(errno));
    setsockopt(proxy, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return proxy;
}

static void ask_for_tunnel(int proxy, const char *host, unsigned port)
{
    char target[MAX_HOST + sizeof "[]:65535"];
    bool needs_brackets = strchr(host, ':') && host[0] != '[';

    if (strlen(host) > MAX_HOST || strpbrk(host, " \t\r\n"))
        fail("cannot ask the proxy", "the host's name is not valid");
    snprintf(target, sizeof target, needs_brackets ? "[%s]:%u" : "%s:%u", host, port);
    if (dprintf(proxy, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n", target, target) < 0)
        fail("cannot ask the proxy", strerror(errno));
}

/* Reads byte by byte, because the server's greeting may follow the last line at once. */
static bool read_line(int proxy, char line[static MAX_LINE])
{
    size_t length = 0;
    char byte;

    do {
        if (read(proxy, &byte, 1) != 1)
            fail("cannot ask the proxy", "it hung up");
        if (byte >= ' ' && byte <= '~' && length < MAX_LINE - 1)
            line[length++] = byte;
    } while (byte != '\n');
    line[length] = '\0';
    return length > 0;
}

static void await_tunnel(int proxy)
{
    char line[MAX_LINE];

    read_line(proxy, line);
    const char *status = strchr(line, ' '), *own_words = strstr(line, " pysbx: ");
    if (!status || status[1] != '2') {
        if (!own_words)
            fail("the proxy answered", line);
        dprintf(STDERR_FILENO, "%s\n", own_words + 1);
        exit(1);
    }
    while (read_line(proxy, line))
        continue;
}

/* Returns whether the source came to an orderly end, with all of it delivered. */
static bool copy(int source, int sink)
{
    static char chunk[CHUNK];
    ssize_t count;

    while ((count = read(source, chunk, sizeof chunk)) > 0)
        for (ssize_t done = 0, written; done < count; done += written)
            if ((written = write(sink, chunk + done, (size_t)(count - done))) < 0)
                return false;
    return count == 0;
}

/* One process for each direction, so that neither can hold up the other. */
static int relay(int proxy)
{
    pid_t sender = fork();

    if (sender < 0)
        fail("cannot start the tunnel", strerror(errno));
    if (sender == 0) {
        close(STDOUT_FILENO);
        copy(STDIN_FILENO, proxy);
        shutdown(proxy, SHUT_WR);
        _exit(0);
    }
    bool is_whole = copy(proxy, STDOUT_FILENO);
    kill(sender, SIGKILL);
    return is_whole ? 0 : 1;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        fail("usage", "proxy-connect PROXY_PORT HOST PORT");
    unsigned port = port_from(argv[3]);
    int proxy = dial_proxy(port_from(argv[1]));

    ask_for_tunnel(proxy, argv[2], port);
    await_tunnel(proxy);
    return relay(proxy);
}
