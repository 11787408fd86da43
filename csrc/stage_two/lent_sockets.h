/* The command's sockets, where the connector may not copy a descriptor. For the listener thread. */
#pragma once

#include "stage_two/records.h"

#include <linux/seccomp.h>
#include <sys/types.h>

/* Makes the socket that a call asks for, and hands it in. Returns false for any other call. */
bool lend_socket(int listener, const struct seccomp_notif *call, const struct records *setup);

/* Returns a copy of a thread's socket. Fails with EISCONN for one that we have let go. */
int copy_lent_socket(pid_t thread, int fd);

/* Notes that a socket is taking an address or a peer, so that our copy must not outlive the
 * command's for long. With `is_told`, its call is over, and the copy may go at once. */
void watch_lent_socket(uint64_t cookie, bool is_told);

/* Lets go of the watched sockets that are closed or need us no more: of those that are due, or of
 * all. Returns when the next is due, or 0 if none is watched. */
uint64_t sweep_lent_sockets(bool all);
