#!/bin/sh
# What init does between two rounds.

export ROUND=1
# The processes that wait to start the next round's script, as their folders in /proc.
starters=''

kill_all() {
    kill -s KILL -- -1
    [ -z "$starters" ] || starters='' processes_at_rest=''
    [ ! -s /run/starters ] || : >/run/starters
}

note_if_card_is_unready() {
    if [ -n "$NETDEV" ] && ! has_link 2>/dev/null; then
        unrest="$NETDEV has no link"
    elif [ -n "$RDMA_DEV" ] && [ ! -e "/sys/class/infiniband/$RDMA_DEV" ]; then
        unrest="$RDMA_DEV has gone"
    fi
}

# It starts no program, and reads of each of the kernel's threads only once.
note_if_program_is_left() {
    set -- /proc/[0-9]*
    [ "$*" != "${processes_at_rest:-}" ] || return 0
    for process; do
        case "/proc/1 /proc/2 $starters ${processes_at_rest:-} " in *"$process "*) continue ;; esac
        read -r line 2>/dev/null <"$process/stat" || continue
        parse_stat "$line"
        [ "${parent?}" = 2 ] || unrest="the program ${name?} has not ended"
    done
    [ -n "$unrest" ] || processes_at_rest=$*
}

rest() {
    unrest=''
    [ -n "$starters" ] || [ ! -s /run/starters ] || read -r starters </run/starters
    note_if_program_is_left
    [ -z "$unrest" ] || kill_all
    each_card note_if_card_is_unready
    say "rest${unrest:+ $unrest}"
}

# With its neighbours forgotten, a round resolves addresses as the first does.
begin_round() {
    ROUND=$1
    [ -p /run/round ] || mkfifo /run/round
    for mark in /run/marks/[!@]*; do
        [ ! -s "$mark" ] || : >"$mark"
    done
    /busybox/ip neigh flush all 2>/dev/null
}
