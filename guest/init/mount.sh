#!/bin/sh
# `mount`. A script may mount debugfs itself, which the kernel would refuse as init has done so.

case "$*" in
*debugfs*" /sys/kernel/debug" | *debugfs*" /sys/kernel/debug/")
    ! grep -q ' /sys/kernel/debug ' /proc/mounts || exit 0
    ;;
esac
[ ! -x /usr/bin/mount ] || exec /usr/bin/mount "$@"
exec /busybox/mount "$@"
