#!/bin/sh
# `enter SCRIPT` runs a script in the node's `image`, which is at /image. `enter --prepare` makes that ready, once.
# All that the image gets from us is in its /rnicsim.
set -e

if [ "$1" != --prepare ]; then
    cp "$1" "/image$1"
    # shellcheck disable=SC2016
    exec /busybox/chroot /image /rnicsim/busybox sh -c '
        shell=/bin/sh
        [ -x $shell ] || shell="/rnicsim/busybox sh"
        . /rnicsim/image-settings
        PATH=/rnicsim/bin:$PATH
        exec $shell "$0"' "$1"
fi

mkdir /image/rnicsim/bin
ln /bin/busybox /rnicsim/image-settings /rnicsim/collect /rnicsim/files /image/rnicsim
[ ! -e /rnicsim/wanted ] || ln /rnicsim/wanted /image/rnicsim
for program in /rnicsim/bin/* /usr/local/bin/*; do
    case ${program##*/} in
    mount | tc | need-module | '*') ;;
    *) ln -f /rnicsim/outside "/image/rnicsim/bin/${program##*/}" ;;
    esac
done
cp -a /image/tmp/. /tmp
for folder in dev proc sys tmp; do
    /busybox/mount --rbind "/$folder" "/image/$folder"
done
[ -z "$SHARE" ] || /busybox/mount --rbind /mnt /image/mnt
# From inside, so that the image's links lead where they do for its programs.
/busybox/chroot /image /rnicsim/busybox sh -ec 'mkdir -p /var/crash; cpio -idmu </rnicsim/files'
