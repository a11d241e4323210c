#!/bin/sh
# rping and perftest between two guests. Both functions take a round's name and the server's address.
# With OWN_QP set, the rping server states its own ORD and IRD, and does not take the request's.
# With UCMATOSE set, that runs too. Its server sends first, so its client must send a ready-to-receive message.
set -e

serve() {
    rping -s ${OWN_QP:+-q} -a "$2" -C 20 -S 30000 -V &
    wait-listen 7174
    mark "$1-rping"
    wait $!
    if [ -n "$UCMATOSE" ]; then
        ucmatose -b "$2" >/dev/null &
        wait-listen 7471
        mark "$1-ucmatose"
        wait $!
    fi
    port=18515
    for verb in send write read; do
        port=$((port + 1))
        "ib_${verb}_bw" -R -F -s 65536 -n 20 -p $port >/dev/null &
        wait-listen $port
        mark "$1-$verb"
        wait $!
    done
}

call() {
    wait-mark "$1-rping"
    rping -c -a "$2" -C 20 -S 30000 -V -v | cut -c 1-26
    if [ -n "$UCMATOSE" ]; then
        wait-mark "$1-ucmatose"
        ucmatose -s "$2"
    fi
    port=18515
    for verb in send write read; do
        port=$((port + 1))
        wait-mark "$1-$verb"
        "ib_${verb}_bw" -R -F -s 65536 -n 20 -p $port "$2"
    done
}
