#!/bin/sh
# Each step of `verbs`, with both ends of its connections on one card. $1 is the guest's address.

# Runs a script, and shows its status.
try() {
    verbs "$@"
    echo "status $?"
}

try "listen l 7001; region far data=remote; region near size=16" \
    "connect a $1:7001 data='hello there' nowait" \
    "accept b l advertise=far receives=2; event a established" \
    'arm b solicited; send a data="one\x00\n" solicited; notified b; poll b 1' \
    "write a data=written at=6; read a region=near; poll a all; show far size=13" \
    "query a; disconnect a; event b DISCONNECTED; disconnect b; poll b all allow=flushed" \
    "destroy a; destroy b; destroy l; destroy near"

try "listen l $1:7002; connect a $1:7002 nowait; reject b l data=busy; event a ESTABLISHED"

try "pd own; cq both; srq shared pd=own; recv shared count=2 size=8; listen l 7003" \
    "resolve a $1:7003; connect a nowait; request b l srq=shared cq=both pd=own; accept b" \
    "connect c $1:7003 nowait; accept d l srq=shared cq=both pd=own" \
    "event a; event c; send a data=first; poll both 1; send c data=second; poll both 1" \
    "try destroy own; try poll both 1 within=100ms; try async within=10ms" \
    "recv shared; send a data=third; sleep 1ms; poll both 1 quiet; drain both"

try "listen l 7004; connect a $1:7004 nowait receives=1; accept b l; event a" \
    "modify a state=error; poll a 1"

printf '\357\273\277# A comment\r\n\r\nPRINT "a; #b" # another\r\nshell "exit 3"\r\nprint no' | try

for mistake in 'frob' 'send a' 'cq c size=big' 'cq c; send c' 'cq c depth=1' 'connect a 7' 'sleep 1' \
    'print "open' 'cq' 'cq c d' 'cq c size=1 size=2'; do
    try 'print no' "$mistake"
done
