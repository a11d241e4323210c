#!/bin/sh
# How init hands the host the files of `collect`: as tar archives, through the shared buffer.

busybox=/bin/busybox

pack_one() {
    case $1 in
    /proc/* | /sys/*)
        # These do not know their own size.
        mkdir -p "/run/copies${1%/*}"
        "$busybox" cp -RH "$1" "/run/copies$1"
        "$busybox" tar -c -C /run/copies ".$1"
        ;;
    *) "$busybox" tar -ch -C / ".$1" ;;
    esac
}

pack() {
    # A pattern is to be expanded, and not to be cut at spaces.
    IFS=
    while read -r pattern; do
        for path in $pattern; do
            if [ -e "$path" ]; then
                pack_one "$path"
            else
                printf '%s: there is no such file\n' "$path" >&2
            fi
        done
    done </rnicsim/wanted
}

# With an `image`, the paths are that image's.
pack_where_the_script_ran() {
    if [ "$ENTER" = sh ]; then
        pack
    else
        /busybox/chroot /image /rnicsim/busybox sh -c '. /rnicsim/collect; busybox=/rnicsim/busybox; pack'
    fi
}

# Runs beside init, as a file system can hang. The host says `next` when it has read a piece.
collect() {
    mkfifo /run/next
    exec 5<>/run/next
    pack_where_the_script_ran 2>/run/complaints | while /busybox/dd of=/run/piece bs=1M count=4 iflag=fullblock 2>/dev/null && [ -s /run/piece ]; do
        cat /run/piece 1<>/rnicsim/buffer
        say "gave $(stat -c %s /run/piece)"
        read -r _ <&5
    done
    sed '/error exit delayed/d; s,^tar: [.]*,,; s/^/uncollected /' /run/complaints >&3
    say "gave 0"
}
