#!/busybox sh
# The guest's first process: loads the drivers, mounts the disk and the host's folders, and moves
# onto the disk, because bwrap cannot pivot away from an initramfs.
set -e
/busybox mkdir -p /bin /dev /disk
/busybox --install -s /bin
for module in /modules/*; do
    insmod "$module" 2>/dev/null || true # some are for processors with other features
done
mount -t devtmpfs dev /dev
until [ -b /dev/vda ]; do sleep 0.1; done
mount -t ext4 /dev/vda /disk
while read -r tag mode folder; do
    mkdir -p "/disk$folder"
    mount -t 9p -o "$mode,trans=virtio,version=9p2000.L,cache=loose,msize=262144" "$tag" "/disk$folder"
done </shares
ip link set lo up
mount --move /dev /disk/dev
exec switch_root /disk /bin/bash /guest/init.sh
