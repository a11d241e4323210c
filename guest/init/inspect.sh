#!/bin/sh
# How init tells the host what the guest's threads are doing, and where its modules are.

# Reads a line of a thread's `stat` into $thread, $name, $state and $parent. Thread 2 starts the kernel's own.
parse_stat() {
    thread=${1%% *} name=${1#*(} state=${1##*) }
    parent=${state#? }
    name=${name%)*} state=${state%% *} parent=${parent%% *}
}

say_stack() {
    sed 's/^/frame /' "/proc/$thread/stack" >&3 2>/dev/null
}

# The stack, behind the number of the thread's sleeps: by that the host tells one that never runs.
say_sleeps_and_stack() {
    sed -n 's/^voluntary_ctxt_switches:[^0-9]*/sleeps /p; s/^\[</frame &/p' \
        "/proc/$thread/status" "/proc/$thread/stack" >&3 2>/dev/null
}

end_list() {
    # Not with `read`, which takes a byte at a time: this file gives nothing past its first read.
    say "scanned $(cat /proc/sys/kernel/tainted)"
}

# Lists the threads that are running or cannot be interrupted, with their stacks. kmemleak has work of its own.
scan() {
    grep -hE '\) [DR] [^)]*$' /proc/[0-9]*/task/*/stat >/run/scan 2>/dev/null
    while read -r line; do
        parse_stat "$line"
        if [ "$thread" = 1 ] || [ "$name$state" = grepR ] || [ "$name$state" = kmemleakR ]; then
            continue
        fi
        say "task $thread $state $name"
        [ "$parent" != 2 ] || say of-kernel
        say_sleeps_and_stack
    done </run/scan
    end_list
}

# Says how much waits in each established socket that has the port of an RDMA listener.
say_unread() {
    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | while read -r _ own _ tcp_state queues _; do
        [ "$tcp_state" = 01 ] || continue
        port=$((0x${own#*:})) bytes=$((0x${queues#*:}))
        if [ "$bytes" -gt 0 ] && rdma resource show cm_id state LISTEN src-port "$port" | grep -q .; then
            say "unread $port $bytes"
        fi
    done
}

# Lists every thread of the script, and the kernel's own that are not idle, with commands and stacks.
describe() {
    grep -hE '\) [^ZI] [^)]*$' /proc/[0-9]*/task/*/stat >/run/scan 2>/dev/null
    listed=0
    while read -r line && [ "$listed" -lt 64 ]; do
        parse_stat "$line"
        # Our grep has gone by now.
        if [ "$thread" -le 2 ] || [ "$parent$state" = 2S ] || [ ! -e "/proc/$thread" ]; then
            continue
        fi
        listed=$((listed + 1))
        words=$(tr '\0\n' '  ' <"/proc/$thread/cmdline" 2>/dev/null)
        say "task $thread $state ${words:-[$name]}"
        say_stack
    done </run/scan
    [ -z "$SIW" ] || say_unread
    end_list
}

# Says where the code and the data of the module $1 are, or of each.
# shellcheck disable=SC2086,SC2120 # It is a pattern.
locate() {
    set -- "./${1:-*}/sections"
    (cd /sys/module && grep -H . $1/.text* $1/.data* $1/.rodata* $1/.bss) 2>/dev/null |
        sed 's,^./\(.*\)/sections/\(.*\):0x,section \1 \2 ,' >&3
}
