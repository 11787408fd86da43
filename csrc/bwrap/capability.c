/* The one libcap function that bubblewrap calls. */

#include <errno.h>
#include <strings.h>
#include <sys/capability.h>

#define PREFIX "cap_"
#define PREFIX_LENGTH (sizeof PREFIX - 1)

/* In the kernel's order: a name's index is its number, however old the installed headers are. */
static const char *const NAMES[] = {
    "chown", "dac_override", "dac_read_search", "fowner", "fsetid", "kill", "setgid", "setuid",
    "setpcap", "linux_immutable", "net_bind_service", "net_broadcast", "net_admin", "net_raw",
    "ipc_lock", "ipc_owner", "sys_module", "sys_rawio", "sys_chroot", "sys_ptrace", "sys_pacct",
    "sys_admin", "sys_boot", "sys_nice", "sys_resource", "sys_time", "sys_tty_config", "mknod",
    "lease", "audit_write", "audit_control", "setfcap", "mac_override", "mac_admin", "syslog",
    "wake_alarm", "block_suspend", "audit_read", "perfmon", "bpf", "checkpoint_restore",
};

int cap_from_name(const char *name, cap_value_t *value)
{
    if (strncasecmp(name, PREFIX, PREFIX_LENGTH) == 0) {
        for (size_t number = 0; number < sizeof NAMES / sizeof *NAMES; number++) {
            if (strcasecmp(name + PREFIX_LENGTH, NAMES[number]) == 0) {
                *value = (cap_value_t)number;
                return 0;
            }
        }
    }
    errno = EINVAL;
    return -1;
}
