# Sets the guest up as an ordinary machine, runs the job, records its status and powers off.
export PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8

mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 -o nsdelegate cgroup /sys/fs/cgroup
mount -t securityfs security /sys/kernel/security
mkdir /dev/pts /dev/shm
mount -t devpts -o gid=5,mode=620,ptmxmode=666 pts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t tmpfs -o mode=755 run /run
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
echo guest >/proc/sys/kernel/hostname
echo 1 >/proc/sys/kernel/yama/ptrace_scope # as on Ubuntu

# The kernel loads modules on demand, as it does on a real machine.
printf '#!/bin/sh\nexec /usr/sbin/modprobe --dirname /guest/kernel "$@"\n' >/guest/modprobe
chmod +x /guest/modprobe
echo /guest/modprobe >/proc/sys/kernel/modprobe

stty -onlcr
echo "Guest: $(uname --kernel-name --kernel-release --machine)"
cd /checkout
bash /guest/job.sh </dev/null 2>&1 | cat
echo "${PIPESTATUS[0]}" >/guest/results/status
sync /guest/results/status
busybox poweroff -f
