#!/bin/sh
# The argument is the last number of this guest's addresses. Guest 3 sends to the others, over IPv4, IPv6 and a VLAN.
set -e
# Some kernels' irdma checks CRCs only if it can have their module loaded, which a guest cannot while it comes up.
if [ "$1" != 3 ]; then
    rmmod irdma
    modprobe irdma
fi
ip link add link "$NETDEV" name tagged up type vlan id 5
ip address add "198.51.100.$1/24" dev tagged
ip address add "2001:db8::$1/64" dev "$NETDEV" nodad

# The arguments are a round, an address, and how many receives are to complete.
receive() {
    verbs "listen l $2:700$1; mark $1-$own; accept a l rq-size=256 receives=$3; try poll a $3 within=20s"
}

# The arguments are a round, the start of an address, the file to send, and the guests to send it to.
send() {
    for other in $4; do
        wait-mark "$1-$other"
        # FPDUs wait for the reply, which has 20 bytes.
        nc "$2$other" "700$1" -e sh -c "cat /request; head -c 20 >/dev/null; cat /$3; cat >/dev/null 2>&1" || true
    done
}

own=$1
if [ "$own" = 3 ]; then
    send 1 192.0.2. good "1 2"
    send 2 2001:db8:: good "1 2"
    # irdma does not find the connection of an X722's segment that has a VLAN.
    send 3 198.51.100. good 2
    send 4 192.0.2. bad "1 2"
else
    receive 1 "192.0.2.$own" 200
    receive 2 "[2001:db8::$own]" 200
    [ "$own" = 1 ] || receive 3 "198.51.100.$own" 200
    receive 4 "192.0.2.$own" 2
fi
