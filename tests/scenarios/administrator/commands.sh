#!/bin/sh
# Each line of the lists below has the cards on which its command succeeds (t: T5, x: X722, e: E810), and then the
# command. On the others it must fail, except that one whose card has a capital letter is not tried there.
driver=$(basename "$(readlink "/sys/class/net/$NETDEV/device/driver")")
case $driver in
cxgb4) card=t ;;
i40e) card=x ;;
*) card=e ;;
esac
PCI=pci/$(basename "$(readlink "/sys/class/net/$NETDEV/device")")
export PCI
ip() { /usr/sbin/ip "$@"; }
answers() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        ping -c 1 -W 1 192.0.2.2 && return
        sleep 1
    done
    false
}
is_silent() { ! ping -c 2 -W 1 192.0.2.2; }
# The server resets a connection to a closed port, so only a filter makes one wait.
is_refused() { timeout 3 nc 192.0.2.2 99 2>&1 </dev/null | grep refused; }

try_each() {
    wrong=0
    while read -r cards command; do
        case $cards in
        *$(echo $card | tr txe TXE)*) continue ;;
        *$card*) wanted=succeeds ;;
        *) wanted=fails ;;
        esac
        if eval "$command" >/tmp/said 2>&1 </dev/null; then got=succeeds; else got=fails; fi
        if [ $got != "$wanted" ]; then
            wrong=$((wrong + 1))
            echo "wrong: $command $got: $(tail -n 3 /tmp/said)"
        fi
    done
    echo "$wrong ${1}commands have gone wrong"
}

if [ $# -gt 0 ]; then
    # On real cards too these cut the link, reset the function or take the RDMA device away.
    try_each "disruptive " <<'END'
xe  ethtool -K eth0 loopback on && is_silent && ethtool -K eth0 loopback off
txe answers
tXe ethtool -t eth0 offline
txe answers
txe ethtool -K eth0 ntuple off && ethtool -K eth0 ntuple on
txe answers
Txe ethtool -L eth0 combined 2
txe ip link set eth0 down && ip link set eth0 up && answers
END
    exit
fi

try_each <<'END'
txe ethtool eth0 | grep 'Link detected: yes'
txe ethtool -i eth0
txe ethtool -P eth0
txe ethtool -S eth0
txe ethtool -d eth0
txe ethtool -T eth0
txe ethtool -p eth0 1
txe ethtool -s eth0 msglvl 7
Txe ethtool -r eth0 && answers
Txe ethtool -A eth0 rx on tx on && answers && ethtool -a eth0 | grep 'RX:.*on'
Txe ethtool -A eth0 rx off tx off && answers && ethtool -a eth0 | grep 'RX:.*off'
txe ethtool -C eth0 adaptive-rx off rx-usecs 20 && ethtool -c eth0 | grep '^rx-usecs:'
xe  ethtool -G eth0 rx 1024 tx 1024 && answers
xe  ethtool -l eth0
txe ethtool -X eth0 equal 1 && ethtool -x eth0 && ethtool -X eth0 default
txe ethtool -n eth0 rx-flow-hash tcp4
xe  ethtool -N eth0 rx-flow-hash udp4 sdfn
txe ethtool -K eth0 tso off && answers && ethtool -K eth0 tso on
txe ethtool -K eth0 rx off tx off && answers && ethtool -K eth0 rx on tx on
txe ethtool -K eth0 rxvlan off txvlan off && answers && ethtool -K eth0 rxvlan on txvlan on
txe ethtool -K eth0 rxhash off && answers && ethtool -K eth0 rxhash on
Txe ethtool -K eth0 hw-tc-offload on && ethtool -K eth0 hw-tc-offload off
e   ethtool -K eth0 rx-fcs on && answers && ethtool -K eth0 rx-fcs off
txe is_refused
xe  ethtool -N eth0 flow-type tcp4 src-port 99 action -1 loc 1
t   is_refused
txe answers
xe  ethtool -N eth0 delete 1 && is_refused
xe  ethtool -N eth0 flow-type tcp4 src-port 99 action 1 loc 1 && is_refused && ethtool -N eth0 delete 1
txe ethtool --show-priv-flags eth0
txe ethtool --show-fec eth0
T   ethtool -m eth0
-   ethtool -s eth0 wol g
txe ip link set eth0 promisc on allmulticast on && ip link set eth0 promisc off allmulticast off
txe ip link set eth0 mtu 9000 && answers && ip link set eth0 mtu 1500 && answers
txe ip link add link eth0 name vlan up type vlan id 5 && ip link del vlan
txe ip link add link eth0 name other up type macvlan && ip link del other
txe ip maddr add 01:00:5e:00:00:09 dev eth0
te  bridge fdb add 02:00:00:00:99:01 dev eth0
txe ip -d -s link show eth0
-   echo 1 >/sys/class/net/eth0/device/sriov_numvfs
TXe dcb app add dev eth0 dscp-prio 10:1 && answers && dcb app del dev eth0 dscp-prio 10:1
TXe dcb pfc set dev eth0 prio-pfc 3:on && answers && dcb pfc set dev eth0 prio-pfc 3:off
xe  devlink dev info "$PCI"
txe devlink port show
e   devlink region new "$PCI/device-caps" snapshot 1
-   devlink port split "$PCI/0" count 2
xe  rdma statistic show
txe rdma resource show && ibv_devinfo -v
txe answers
END
