/* Which Unix sockets a command may connect to: the granted ones, and the sandbox's own. */
#pragma once

#include "stage_two/caller.h"
#include "stage_two/records.h"

/* Call this once, before any supervisor is forked. */
void prepare_open_sockets(const struct records *setup);

/* Returns an address that leads to this very file, whatever happens to its name. */
struct address address_of(int file);

/* Returns a socket's option of the level SOL_SOCKET, or -1. */
int socket_option(int socket, int name);

/* Returns a number that no other socket ever has, or 0. */
uint64_t cookie_of(int socket);

uint64_t now_us(void);

/* While this is on, a call of the connector's that waits soon fails with EINTR. O_NONBLOCK alone
 * would not do: the command shares that flag, and can clear it at the right moment. */
void cut_waits_short(bool on);

/* Returns the errno that a connection to `address` would meet, or 0, without making one. */
int knock(const struct address *address, int type);

/* Makes `socket` listen, and counts `file` as the sandbox's own if that is where it listens. */
void claim_file(int socket, int file);

bool is_open_file(int file);

/* Returns a copy of the socket that a process of the sandbox has bound to an abstract address, or
 * -1. While the copy is open, no process of the host can take that address over. */
int hold_own_abstract(const struct address *address, int type);
