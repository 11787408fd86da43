/* Answering the calls that the filter sends to its listener. Any thread may use these. */
#pragma once

#include "core/core.h"

#include <linux/seccomp.h>

/* Few and short enough that a launcher which is not reading never fills the channel and stalls us. */
enum { MAX_DENIALS = 64, MAX_TARGET = 512 };

/* Turns reports on or off, and forgets which were made. They are off between commands. */
void report_denials(bool on);

/* Receiving and answering fail harmlessly if a signal has taken the caller away. */
bool receive_call(int listener, struct seccomp_notif *call);
bool answer_call(int listener, const struct seccomp_notif *call, int error);

/* Has the kernel carry a call out. Never use this on the strength of what its memory held. */
void let_through(int listener, const struct seccomp_notif *call);

/* Fails a call with EPERM and reports it, unless it is a prlimit that is the command's business. */
void judge_call(int listener, const struct seccomp_notif *call);

void report_closed_socket(const char *name, size_t length);
