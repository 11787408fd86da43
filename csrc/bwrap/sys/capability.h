/* Stands in for libcap's header, so that the build needs nothing but a C toolchain. */
#pragma once

#include <linux/capability.h>

typedef int cap_value_t;

/* libc has both system call wrappers, but no header that declares them. */
int capget(cap_user_header_t header, cap_user_data_t data);
int capset(cap_user_header_t header, cap_user_data_t data);

/* Look up a name such as "CAP_SYS_ADMIN", in either case. Returns 0, or -1 with errno set. */
int cap_from_name(const char *name, cap_value_t *value);
