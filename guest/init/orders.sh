#!/bin/sh
# What init does when a fault tells it to.

# Where init has the kernel's debugfs, so that a script finds the usual place free.
DEBUGFS=/run/debugfs

mount_debugfs() {
    [ -d "$DEBUGFS" ] || { mkdir "$DEBUGFS" && mount -t debugfs debugfs "$DEBUGFS"; }
}

# $1 is `ACTION SIGNAL`. Sends that to each process that has an RDMA device open. It starts no program, and so is quick.
signal_users() {
    users=
    for descriptor in /proc/[0-9]*/fd/*; do
        for device in /dev/infiniband/*; do
            # shellcheck disable=SC3013
            [ "$descriptor" -ef "$device" ] || continue
            process=${descriptor#/proc/}
            users="$users ${process%%/*}"
        done
    done
    if [ -n "$users" ]; then
        # shellcheck disable=SC2086
        kill -s "${1#* }" $users 2>/dev/null
    else
        say "not-done ${1% *} no program had an RDMA device open"
    fi
}

# $1 is the card's number, here and below.
reset_card() {
    use_card "$1"
    if is_on_bus; then
        echo 1 2>/dev/null >"$PCI/reset" || say "not-done reset the kernel could not reset the card"
    else
        say "not-done reset there was no card"
    fi
}

unplug() {
    use_card "$1"
    ! is_on_bus || echo 1 >"$PCI/remove"
}

# $1 is `START END N`: of the allocations that have that code on their stack, the Nth from now on fails.
fail_allocation() {
    # shellcheck disable=SC2086
    set -- $1
    mount_debugfs
    # The kernel counts on, but only while the interval is more than 1.
    interval=$((${counted:-0} + $3))
    [ "$interval" = 1 ] || counted=$interval
    for setting in probability=0 ignore-gfp-wait=N "require-start=$1" "require-end=$2" "interval=$interval" times=1 probability=100; do
        echo "${setting#*=}" >"$DEBUGFS/failslab/${setting%=*}"
    done
}
