#!/bin/sh
# `modprobe` and `modinfo`, for scripts and for the kernel. A module that the guest lacks is first fetched from the host.

PATH=/rnicsim/bin:/usr/sbin:/usr/bin:/busybox
read -r release </proc/sys/kernel/osrelease
for word; do
    case $word in
    -r | --remove) break ;;
    '' | [!A-Za-z0-9]* | *[!A-Za-z0-9_:\(\),.+-]*) ;;
    *) [ -e "/lib/modules/$release/$word.ko" ] || [ -s "/run/marks/@module-$word" ] || need-module "$word" ;;
    esac
done
if [ -x /usr/bin/kmod ]; then
    exec "/usr/sbin/${0##*/}" "$@"
fi
exec "/busybox/${0##*/}" "$@"
