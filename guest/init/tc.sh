#!/bin/sh
# `tc`. It first takes away the one queue that init has given the card, so that a script finds what any Linux has.

tc=/usr/sbin/tc
[ -x "$tc" ] || tc=/busybox/tc
if [ -e /run/one-queue ]; then
    read -r device </run/one-queue
    rm /run/one-queue
    "$tc" qdisc del dev "$device" root 2>/dev/null
fi
exec "$tc" "$@"
