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

enum route { AS_AIMED, TO_PROXY, TO_RESOLVER };
enum { MUST_WAIT = -1 };

/* Says where a connect goes. For the last two, it gives the address to connect to instead. */
enum route choose_route(int socket, const struct address *aimed, const struct records *setup,
                        struct destination *destination, struct address *instead);

/* Returns 0 if the proxy may take this connection, an errno, or MUST_WAIT. Never waits. */
int ask_proxy(struct question *question, const struct destination *destination, uint64_t now,
              const struct records *setup);

/* Tells the proxy where a new connection to it was aimed. Returns 0 or an errno. */
int name_destination(int socket, const struct destination *destination);
