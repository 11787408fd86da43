/* The network, where the sandbox shares its loopback with the container's other processes. */
#pragma once

#include "core/core.h"

/* Call this once, before any supervisor is forked. */
void prepare_own_servers(void);

/* Ties a new internet socket to the loopback for good. Returns 0 or an errno. */
int keep_to_loopback(int socket);

/* Makes a TCP socket listen, and counts it as the sandbox's own. */
void claim_server(int socket, int backlog);

/* Says whether something listens on a TCP port, and all that does is the sandbox's own. */
bool has_only_own_servers(uint16_t port);
