#!/bin/sh
# `mark`, `wait-mark`, `wait-listen` and the `need-module` of our `modprobe`, by the name that this is called by.

fail() {
    printf '%s: %s\n' "${0##*/}" "$1" >&2
    exit 2
}

# Waits for the mark $1, after saying the rest to the host.
await() {
    name=$1 pipe=/run/waiters/$1
    shift
    [ ! -s "/run/marks/$name" ] || return 0
    # All that wait for it share one pipe, in every round: each program that is started costs a search time.
    [ -p "$pipe" ] || mkfifo "$pipe" 2>/dev/null
    exec 3<>"$pipe"
    [ $# = 0 ] || printf '%s\n' "$*" >/dev/ttyS1
    [ -s "/run/marks/$name" ] || { read -r _ <&3 && echo >&3; }
}

[ $# = 1 ] || fail "takes one argument"
case ${0##*/}:$1 in
need-module:*) await "@module-$1" need "$1" ;;
wait-listen: | wait-listen:*[!0-9]*) fail "'$1' is not a port" ;;
wait-listen:*)
    : >"/run/marks/@$1"
    if [ -n "$ROCE" ]; then
        # Only the kernel knows of a listener on RoCEv2.
        until rdma resource show cm_id state LISTEN src-port "$1" | grep -q .; do
            sleep 0.05
        done
    elif [ -n "$SIW" ]; then
        # siw listens with a socket of the guest's own TCP. Of any other card the host knows.
        [ "$CARDS" = 1 ] || echo "await @$1 $1" >/dev/ttyS1
        until [ -s "/run/marks/@$1" ] || grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; do
            sleep 0.05
        done
    elif command -v iwpmd >/dev/null && pidof iwpmd >/dev/null; then
        # The port mapper gives the card another port. The driver's details appear once the card listens.
        until rdma -dd resource show cm_id state LISTEN src-port "$1" | grep -q drv_; do
            sleep 0.05
        done
    else
        await "@$1" await "@$1" "$1"
    fi
    ;;
*: | *:[!A-Za-z0-9]* | *:*[!A-Za-z0-9._-]*) fail "'$1' cannot name a mark: use letters, digits and ._-" ;;
mark:*) await "$1" mark "$1" ;;
*) await "$1" ;;
esac
