/* Before Linux 6.12, Landlock lets a command signal every process of its user. */
#pragma once

#include "core/core.h"

#include <linux/seccomp.h>
#include <sys/types.h>

bool is_signal_call(int number);

/* Returns 0 if the call is aimed only at processes below `root`, and otherwise its errno. */
int judge_signal(const struct seccomp_notif *call, pid_t root);
