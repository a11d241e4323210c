#!/bin/sh
# rdma-core's programs and perftest between two guests on RoCEv2.
# Its arguments are `server` or `client`, a round's name, the server's address, and which programs: `all` or `reliable`.
set -e
role=$1 round=$2 address=$3 step=0

has_socket() {
    grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6
}

# The arguments are how the server is seen to be ready, its port, and the commands of both sides.
both() {
    step=$((step + 1))
    if [ "$role" = client ]; then
        wait-mark "$round-$step"
        $4 >/tmp/said 2>&1 || { cat /tmp/said && false; }
        echo "ok: $4"
    else
        $3 >/tmp/said 2>&1 &
        until "$1" "$2"; do sleep 0.05; done
        mark "$round-$step"
        wait $! || { cat /tmp/said && false; }
    fi
}

both wait-listen 7174 "rping -s -a $address -C 20 -S 30000 -V" "rping -c -a $address -C 20 -S 30000 -V"
both wait-listen 7471 "ucmatose -b $address" "ucmatose -s $address"
pingpong="ibv_rc_pingpong -g $GID_INDEX -n 20 -c -e"
both has_socket 18515 "$pingpong" "$pingpong $address"
port=18600
for program in send_bw write_bw read_bw send_lat write_lat read_lat; do
    # perftest asks for more inline bytes than irdma has.
    case $program in
    read_*) options='' ;;
    *) options='-I 0' ;;
    esac
    port=$((port + 2))
    perftest="ib_$program -F -s 8192 -n 20 $options"
    both has_socket $port "$perftest -p $port -x $GID_INDEX" "$perftest -p $port -x $GID_INDEX $address"
    both wait-listen $((port + 1)) "$perftest -p $((port + 1)) -R" "$perftest -p $((port + 1)) -R $address"
done
if [ "$4" = all ]; then
    both wait-listen 7174 "udaddy -b $address" "udaddy -s $address"
    pingpong="ibv_ud_pingpong -g $GID_INDEX -n 20 -s 1024 -c -e -p 18516"
    both has_socket 18516 "$pingpong" "$pingpong $address"
fi
echo "round $round is done"
