#!/bin/sh
# `tc`. It first takes away the one queue that init has given a card, so that a script finds what any Linux has.

tc=/usr/sbin/tc
[ -x "$tc" ] || tc=/busybox/tc
if [ -e /run/one-queue ]; then
    while read -r device; do
        "$tc" qdisc del dev "$device" root 2>/dev/null
    done </run/one-queue
    rm /run/one-queue
fi
exec "$tc" "$@"
