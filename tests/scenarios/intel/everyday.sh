#!/bin/sh
# The arguments are the last numbers of this guest's addresses, and of the other's.
set -e
ip link add tunnel up type vxlan id 5 remote "192.0.2.$2" dstport 4789 dev "$NETDEV"
ip address add "198.51.100.$1/24" dev tunnel
seq 100000 >/tmp/data
nc -l -p 9000 -e sh -c 'md5sum >/tmp/sum' &
until netstat -ltn | grep -q :9000; do sleep 0.1; done
mark "listening-$1"
wait-mark "listening-$2"
nc "198.51.100.$2" 9000 -e dd if=/tmp/data bs=64k status=none
wait
cat /tmp/sum
mark "received-$1"
wait-mark "received-$2"
# The drivers read the card's counters once a second.
sleep 2
echo "$(cat "/sys/class/net/$NETDEV/statistics/tx_errors") errors"

ip link set "$NETDEV" address "02:00:00:00:aa:0$1"
rping -c -a 192.0.2.3 -C 1 -v
