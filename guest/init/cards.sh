#!/bin/sh
# How init brings a guest's cards up. Each has a file of variables, to which init adds what it finds.

use_card() {
    CARD=$1 NETDEV=eth0 ETHDEV=eth0 RDMA_DEV='' BEFORE_RDMA='' SET_UP='' PCI=''
    # shellcheck source=/dev/null
    . "/rnicsim/card-$CARD"
}

# Keeps the variables that are named, for the card in use.
remember() {
    for name; do
        eval "echo $name=\$$name" >>"/rnicsim/card-$CARD"
    done
}

# Runs a command for each card. The first is left in use, as scripts have its variables without a number.
each_card() {
    for number in ${CARDS?}; do
        use_card "$number"
        "$@"
    done
    use_card 1
}

# Cards of one kind are on the bus in their own order.
find_on_bus() {
    for PCI in /sys/bus/pci/devices/*; do
        read -r vendor <"$PCI/vendor"
        read -r id <"$PCI/device"
        [ "$vendor:$id" = "$PCI_ID" ] || continue
        [ "$TWINS" != 0 ] || remember PCI
        TWINS=$((TWINS - 1))
    done
}

is_on_bus() {
    [ -e "$PCI/vendor" ]
}

prepare_for_rdma() {
    ! is_on_bus || eval "$BEFORE_RDMA"
}

# Linux numbers the interfaces of several cards as it meets them. A pseudo device has the number of its Ethernet interface.
find_interfaces() {
    for path in "$PCI"/net/eth* "$PCI"/virtio*/net/eth*; do
        [ -e "$path" ] || continue
        ETHDEV=${path##*/} NETDEV=${NETDEV%0}${path##*/eth}
        remember ETHDEV NETDEV
        return
    done
    say "problem card $CARD has no interface"
    ETHDEV='' NETDEV=''
    remember ETHDEV NETDEV
    return 1
}

has_link() {
    read -r state <"/sys/class/net/$NETDEV/operstate"
    [ "$state" = up ] || [ "$state" = unknown ]
}

has_device() {
    for verbs in "$PCI"/infiniband_verbs/*; do
        [ -e "/dev/infiniband/${verbs##*/}" ] && read -r RDMA_DEV <"$verbs/ibdev" && return
    done
    false
}

# A pseudo device beside the Ethernet interface tells the card its addresses only as it comes up.
is_up_without_address() {
    [ "$NETDEV" = "$ETHDEV" ]
}

set_link_up() {
    attempt /busybox/ip link set "$NETDEV" up || return
    await has_link || say "problem $NETDEV has no link"
}

# For a card whose interface has many queues. A kernel without CONFIG_NET_SCHED cannot be spared them.
give_one_queue() {
    if tc qdisc add dev "$ETHDEV" root pfifo 2>/dev/null; then
        echo "$ETHDEV" >>/run/one-queue
    fi
}

bring_up() {
    [ "$CARDS" = 1 ] || find_interfaces || return
    [ "$MTU" = 1500 ] || attempt /busybox/ip link set "$ETHDEV" mtu "$MTU"
    eval "$SET_UP"
    if is_up_without_address; then
        set_link_up || return
    fi
    if [ -n "$SOFT_DEVICE" ]; then
        attempt rdma link add "$SOFT_DEVICE" type "${SOFT_DEVICE%?}" netdev "$NETDEV" && RDMA_DEV=$SOFT_DEVICE
    elif [ -n "$HAS_RDMA" ]; then
        await has_device || say "problem no RDMA device came up${SUFFIX:+ for card $SUFFIX}"
    fi
    remember RDMA_DEV
}

load_modules() {
    for module; do
        attempt /busybox/modprobe "$module" || say "not-loaded $module"
    done
}

# Brings the cards up. The guest must send nothing yet: a snapshot of it serves in any network.
# shellcheck disable=SC2086 # The lists are to be cut at spaces.
load() {
    # shellcheck source=/dev/null
    . /rnicsim/drivers
    drop_other_providers
    each_card find_on_bus
    load_modules $MODULES
    each_card prepare_for_rdma
    load_modules $LATER_MODULES
    index_modules
    # IPv6 is to send nothing of its own accord that a fault could count.
    for setting in /proc/sys/net/ipv6/conf/*/accept_dad /proc/sys/net/ipv6/conf/*/router_solicitations; do
        tune 0 "$setting"
    done
    tune 1 /proc/sys/net/ipv6/conf/all/disable_ipv6
    # All cards are on one switch, where each would answer for the addresses of the others.
    [ "$CARDS" = 1 ] || tune 1 /proc/sys/net/ipv4/conf/all/arp_ignore
    /busybox/ip link set lo up
    each_card bring_up
}

# The kernel makes an address's GID in the background.
has_gid() {
    # shellcheck disable=SC2046,SC2183,SC2154 # Its four numbers are four words.
    gid=$(grep -l "$(printf ':ffff:%02x%02x:%02x%02x$' $(echo "${address%/*}" | tr . ' '))" "/sys/class/infiniband/$RDMA_DEV"/ports/1/gids/*)
    [ -n "$gid" ] && export "GID_INDEX$SUFFIX=${gid##*/}"
} 2>/dev/null

give_address() {
    export "NETDEV$SUFFIX=$NETDEV" "ETHDEV$SUFFIX=$ETHDEV" "RDMA_DEV$SUFFIX=$RDMA_DEV"
    export RDMA_MODULE="${DRIVERS%% *}"
    eval "address=\$ADDRESS$SUFFIX"
    attempt /busybox/ip address add "${address:?}" dev "$NETDEV" || return
    is_up_without_address || set_link_up
    [ "$TRANSPORT" = iwarp ] || [ -z "$RDMA_DEV" ] || await has_gid || say "problem $RDMA_DEV has no GID for $address"
}

# A driver that is built in can only be parted from its device.
part_from_driver() {
    if [ -n "$SOFT_DEVICE" ]; then
        [ ! -e "/sys/class/infiniband/$SOFT_DEVICE" ] || rdma link delete "$SOFT_DEVICE"
    elif [ -n "$HAS_RDMA" ] && [ -e "$PCI/driver" ]; then
        echo "${PCI##*/}" >"$PCI/driver/unbind"
    fi
}
