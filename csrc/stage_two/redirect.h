/* Which connections go to the proxy instead of where they were aimed, and how it learns of that. */
#pragma once

#include "stage_two/caller.h"
#include "stage_two/records.h"

/* As pysbx/net/proxy.py reads it. An IPv4 address is mapped, and the port is in network order. */
struct destination {
    uint8_t address[16];
    uint8_t port[2];
};

/* One question to the proxy, over all of its tries. `fd` starts as -1, and its owner closes it. */
struct question {
    int fd;
    uint64_t asked; /* when, in microseconds */
    bool is_granted;
};

enum route {
    AS_AIMED,
    TO_PROXY,
    TO_RESOLVER,
    /* The rest are for a shared loopback. */
    TO_LISTENER, /* one of ours, which the command knows by another port */
    TO_NAMES,    /* the proxy, for lookups over TCP */
    NOWHERE,
};

struct way {
    enum route route;
    struct address address; /* to connect to */
    struct destination destination;
    int error; /* for NOWHERE */
};

enum { MUST_WAIT = -1 };

struct way choose_way(int socket, const struct address *aimed, const struct records *setup);

/* Returns 0 if the proxy may take this connection, an errno, or MUST_WAIT. Never waits. */
int ask_proxy(struct question *question, const struct destination *destination, uint64_t now,
              const struct records *setup);

/* Starts a new connection to the launcher, with the key and with where it was aimed. Returns 0 or an
 * errno. */
int send_preamble(int socket, const struct way *way, const struct records *setup);
