#!/rnicsim/busybox sh
# shellcheck shell=sh
# Stands in a node's `image` for a command of ours or one of `programs`, and runs that outside the image.

unset LD_LIBRARY_PATH LD_PRELOAD
export PATH=/rnicsim/bin:/usr/local/bin:/usr/sbin:/usr/bin:/busybox
# shellcheck disable=SC2016
exec /rnicsim/busybox chroot /proc/1/root /bin/sh -c 'exec "$0" "$@"' "${0##*/}" "$@"
