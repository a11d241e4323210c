#!/usr/bin/env bash
# Runs a command with a working /dev/kvm on a machine that has none.
#
# QEMU's TCG emulates AMD's SVM, so a VM under it can load kvm_amd. That VM sees this machine's files and has no network.
# What the command writes below the current folder stays, and all else is lost. Its errors come on standard output.
#
#   NESTED_QEMU      QEMU's command, as `rnicsim setup` prints it
#   NESTED_KERNEL    the image of Debian's kernel in the cache
#   NESTED_BUSYBOX   a static busybox
#
# The command gets HOME, PATH, NO_COLOR, XDG_* and RNICSIM_*. The status is its own, or 125 if the VM has failed.
set -euo pipefail

fail() {
    echo "nested-kvm: $*" >&2
    exit 125
}

[ $# -gt 0 ] || fail "usage: nested-kvm.sh COMMAND..."
folder=$(pwd -P)
[ "$folder" != / ] || fail "the current folder is shared for writing, and must not be /"

kernel=$NESTED_KERNEL busybox=$NESTED_BUSYBOX
modules=${kernel%/boot/*}/usr/lib/modules
declare -a qemu
eval "qemu=($NESTED_QEMU)"

work=$(mktemp -d)
vm=
trap '[ -z "$vm" ] || kill "$vm" 2>/dev/null; rm -rf "$work"' EXIT
trap 'exit 125' INT TERM HUP
mkdir -p "$work"/initramfs/{bin,dev,modules,lower,upper,new}
cp "$busybox" "$work/initramfs/bin/busybox"

# In the order of their needs.
order="netfs 9pnet 9pnet_virtio 9p overlay irqbypass ccp kvm kvm-amd"
for name in $order; do
    file=$(find "$modules" -name "$name.ko.xz" -print -quit)
    [ -n "$file" ] || fail "the kernel has no module $name"
    "$busybox" xz -dc "$file" >"$work/initramfs/modules/${name//-/_}"
done
echo "${order//-/_}" >"$work/initramfs/order"
printf %s "$folder" >"$work/initramfs/folder"

{
    for name in HOME PATH NO_COLOR "${!XDG_@}" "${!RNICSIM_@}"; do
        [ -z "${!name+set}" ] || printf 'export %s=%q\n' "$name" "${!name}"
    done
    printf 'cd %q && exec' "$folder"
    printf ' %q' "$@"
} >"$work/initramfs/command"

cat >"$work/initramfs/init" <<'INIT'
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs devtmpfs /dev
mkdir /proc
mount -t proc proc /proc
for name in $(cat /order); do
    insmod "/modules/$name"
done

share=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$share,ro,cache=loose" host /lower
mount -t tmpfs tmpfs /upper
mkdir /upper/files /upper/work
mount -t overlay -o lowerdir=/lower,upperdir=/upper/files,workdir=/upper/work overlay /new
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
mkdir -p /dev/pts /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -t devpts devpts /new/dev/pts
mount -t tmpfs tmpfs /new/dev/shm
mount -t 9p -o "$share,cache=mmap" current "/new$(cat /folder)"
ip link set lo up

# Held open, so that the port stays raw.
exec 3>/dev/ttyS1
stty raw <&3
set +e
{
    chroot /new /bin/bash -c "$(cat /command)" </dev/null
    echo $? >/status
    # What it has left running would keep the pipe open.
    for task in /proc/[0-9]*; do
        [ "$(readlink "$task/root")" != /new ] || kill -9 "${task#/proc/}"
    done 2>/dev/null
} 2>&1 3>&- | cat >&3
# Setting a terminal waits until its output has left.
stty raw <&3
sync
cat /status >/dev/ttyS2
poweroff -f
INIT
chmod +x "$work/initramfs/init"
(cd "$work/initramfs" && find . | "$busybox" cpio -o -H newc 2>/dev/null) >"$work/initramfs.cpio"

console=$work/console
sharing=security_model=none,multidevs=remap
timeout 3600 "${qemu[@]}" -nodefaults -no-user-config -no-reboot -display none -nic none \
    -accel tcg -machine q35,sata=off,smbus=off,i8042=off -cpu max \
    -smp 1 -m 6G \
    -kernel "$kernel" -initrd "$work/initramfs.cpio" \
    -append "console=ttyS0 panic=-1 mitigations=off no_timer_check" \
    -virtfs "local,path=/,mount_tag=host,readonly=on,$sharing" \
    -virtfs "local,path=${folder//,/,,},mount_tag=current,$sharing" \
    -serial "file:$console" -serial stdio -serial "file:$work/status" </dev/null &
vm=$!
wait "$vm" || fail "QEMU has failed"
vm=

status=$(tr -dc 0-9 <"$work/status")
if [ -z "$status" ]; then
    tail -n 30 "$console" >&2
    fail "the VM has ended before the command"
fi
exit "$status"
