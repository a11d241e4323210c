#!/bin/sh
# init's part of an audit.

# Keeps the most seconds that the driver's timers were seen to take: a script may lower that, or unload the driver.
note_timers() {
    [ -e "$TIMEOUT_FILE" ] || return 0
    read -r seconds <"$TIMEOUT_FILE"
    [ "$seconds" -le "${longest:-0}" ] || longest=$seconds
}

timers() {
    note_timers
    say "timers ${longest:-0}"
}

# Runs beside init, as it can hang. Kernel users are told of the device's removal, and must let go of it.
unload() {
    for driver in $DRIVERS; do
        if [ -e "/sys/module/$driver/refcnt" ] && ! rmmod "$driver" >/run/error 2>&1; then
            say "unloaded $(tr '\n' ' ' </run/error)$driver stays"
            return
        fi
    done
    each_card part_from_driver
    say unloaded
}

# kmemleak reports what is 5 s old, and has not changed from one scan to the next.
scan_for_leaks() {
    if [ -e /sys/module/kmemleak/parameters/verbose ] && mount_debugfs; then
        echo 1 >/sys/module/kmemleak/parameters/verbose
        if echo scan 2>/dev/null >"$DEBUGFS/kmemleak"; then
            sleep 5
            echo scan >"$DEBUGFS/kmemleak"
        else
            say "not-audited kmemleak is turned off, so memory was not checked"
        fi
    fi
    say leaks-scanned
}
