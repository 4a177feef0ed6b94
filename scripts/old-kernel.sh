#!/usr/bin/env bash
# Runs the sandbox's tests on Debian 12's own kernel, Linux 6.1, in QEMU. Run it as root on Debian 12.
# The guest sees this machine's files read-only, and writes to a disk of its own. Arguments go to the test binary.
set -euo pipefail
cd "$(dirname "$0")/.."
work="$PWD/.e2e/old-kernel"
mkdir -p "$work"

type qemu-system-x86_64 cpio >/dev/null 2>&1 || apt-get install -y -qq --no-install-recommends qemu-system-x86 cpio
if [ ! -d "$work/packages" ]; then
    image=$(apt-cache depends linux-image-amd64/bookworm | awk '/Depends: linux-image-6\.1/ { print $2 }')
    (cd "$work" && apt-get download -qq "$image" busybox-static && for package in *.deb; do dpkg -x "$package" packages; done)
fi
modules=$(echo "$work"/packages/lib/modules/*)
tests=$(cargo test --locked --test it --no-run 2>&1 | sed -n 's/.*Executable.*(\(.*\))$/\1/p')
[ $# -gt 0 ] || set -- sandbox:: --skip kimi --skip everyday_tools

start="$work/start"
rm -rf "$start"
mkdir -p "$start"/{bin,dev,lib/modules,proc,root}
cp "$work/packages/bin/busybox" "$start/bin/"
needed='(virtio.*|9p.*|netfs|fscache|ext4|jbd2|mbcache|crc16|crc32c_generic|overlay|(inet|tcp|unix)_diag)'
mkdir "$start/lib/modules/${modules##*/}"
find "$modules" -regextype posix-extended -regex ".*/$needed\.ko" -exec cp -t "$start/lib/modules/${modules##*/}" {} +
printf 'cd %q; export PATH=%q; %q --ignored %s\n' "$PWD" "$PATH" "$tests" "${*@Q}" >"$work/tests.sh"
cat >"$start/init" <<END
#!/bin/busybox sh
/bin/busybox --install /bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
depmod
modprobe -a virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 overlay tcp_diag unix_diag
ip link set lo up
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 machine /root
mount -t ext4 /dev/vda /root/var/tmp
chmod 1777 /root/var/tmp
mount -t tmpfs run /root/run
mount -t sysfs sys /root/sys
mount --move /dev /root/dev
mount --move /proc /root/proc
exec switch_root /root /bin/bash -c 'uname -r; TMPDIR=/var/tmp bash "$work/tests.sh"; echo "exit code \$?"; echo o >/proc/sysrq-trigger; sleep 60'
END
chmod +x "$start/init"
(cd "$start" && find . | cpio --quiet -o -H newc) >"$work/initrd"
rm -f "$work/disk"
mkfs.ext4 -q "$work/disk" 4G >/dev/null

qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 4G -nographic -no-reboot -nic none \
    -kernel "$work"/packages/boot/vmlinuz-* -initrd "$work/initrd" -append 'console=ttyS0 quiet panic=-1' \
    -drive "file=$work/disk,format=raw,if=virtio" \
    -virtfs local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$work/output"
grep -q '^exit code 0' "$work/output"
