#!/usr/bin/env bash
# Installs QEMU, Debian's 6.1 kernel, containerd and Kubernetes. `cargo xtask test-vm` runs it.
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
. "$scripts/lib.sh"

[ "$(uname -m)" = x86_64 ] || fail "the VM runs this machine's programs, and is x86-64" "use an x86-64 machine"
"$scripts/setup-tests.sh"
need_commands qemu-system-x86_64=qemu-system-x86 cpio=cpio strip=binutils bpftool=bpftool systemctl=systemd
need_conda kubernetes kubernetes-{client,node,server}=1.34 etcd

# Unpacked, not installed: this machine gets no second kernel, and no containerd service.
vm=$PWD/$tools/vm
[ ! -e "$vm/kernel" ] || exit 0
has apt-get || fail "the VM is made of Debian 12's packages" "run this on Debian 12"
as_root apt-get update -qq
kernel=$(apt-cache depends linux-image-amd64 | grep -o -m1 'linux-image-6\.1\..*') ||
    fail "apt offers no 6.1 kernel" "run this on Debian 12"

echo "Unpacking $kernel, busybox, containerd and its network plugins into $vm" >&2
rm -rf "$vm"
mkdir -p "$vm/packages"
cd "$vm/packages"
apt-get download -qq "$kernel" busybox-static containerd containernetworking-plugins 2>/dev/null
for package in *.deb; do dpkg-deb --extract "$package" "$vm"; done
cd "$vm"
rm -r packages lib/modules/*/kernel/{sound,drivers/{gpu,media,net/{ethernet,wireless}}}
bin/busybox depmod -b "$vm" "${kernel#linux-image-}"
# Last, so that an install that is interrupted starts again.
ln -s boot/vmlinuz-* kernel
