#!/bin/sh
# A guest's init. It does what the host says, a line at a time.
# The serial ports: ttyS0 has the kernel's log, ttyS1 those lines, and ttyS2 the script's output.

export HOME=/root PATH=/rnicsim/bin:/usr/local/bin:/usr/sbin:/usr/bin:/busybox
/bin/busybox --install -s /busybox
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev

# shellcheck source=guest/init/settings.sh
. /rnicsim/settings
# shellcheck source=guest/init/cards.sh
. /rnicsim/cards
# shellcheck source=guest/init/inspect.sh
. /rnicsim/inspect
# shellcheck source=guest/init/audit.sh
. /rnicsim/audit
# shellcheck source=guest/init/orders.sh
. /rnicsim/orders
# shellcheck source=guest/init/rounds.sh
. /rnicsim/rounds
# shellcheck source=guest/init/collect.sh
. /rnicsim/collect
# shellcheck source=guest/init/furnish.sh
. /rnicsim/furnish

if [ -n "$ALONE" ]; then
    exec 3>&1
else
    exec 3<>/dev/ttyS1 4<>/dev/ttyS2
    stty raw -echo <&3
    stty raw -echo <&4
fi

say() {
    printf '%s\n' "$*" >&3
}

# Runs a command, and tells the host if it fails.
attempt() {
    [ -n "$ALONE" ] || say "step $*"
    "$@" >/run/error 2>&1 && return
    say "problem $*: status $?: $(tr '\n' ' ' </run/error)"
    return 1
}

# Waits for a condition that the kernel gives no event for.
await() {
    tries=$((PATIENCE * 50))
    until "$@"; do
        tries=$((tries - 1))
        [ "$tries" -gt 0 ] || return 1
        sleep 0.02
    done
}

keep_piece() {
    cat /rnicsim/buffer >>/run/pieces
}

# Unpacks the archive whose last piece is in the shared buffer.
unpack() {
    if [ -e /run/pieces ]; then
        cat /run/pieces /rnicsim/buffer | /busybox/cpio -idmu && rm /run/pieces
    else
        /busybox/cpio -idmu </rnicsim/buffer
    fi
}

# Gives the guest its place in the scenario.
join() {
    # shellcheck source=/dev/null
    . /rnicsim/node
    echo "$NODE" >/proc/sys/kernel/hostname
    [ -z "$SHARE" ] || attempt mount -t 9p -o trans=virtio,version=9p2000.L share /mnt
    if [ -e /rnicsim/image-settings ]; then
        ENTER=/rnicsim/enter
        attempt "$ENTER" --prepare || return
    fi
    tune 0 /proc/sys/net/ipv6/conf/all/disable_ipv6
    each_card give_address
}

# Not with `&`: the script's programs would ignore SIGINT, and no shell can undo that.
# The subshell leads no session, so the ports do not become its terminal and hang up behind it.
# From the second round on it stays for the next, which saves a tenth of a short round's time.
start_script() {
    if [ -e "${starters#* }" ]; then
        echo "$ROUND" >/run/round
        return
    fi
    starters=''
    # shellcheck disable=SC2016
    start-stop-daemon -S -b -p /run/none -x /bin/sh -- -c '(
        [ "$ROUND" = 1 ] || { read -r own _ </proc/self/stat && echo "/proc/$$ /proc/$own" >/run/starters; }
        while :; do
            "$ENTER" /rnicsim/run >/dev/ttyS2 2>&1
            status=$?
            # Setting a terminal waits until its output has left.
            stty raw </dev/ttyS2
            echo "exit $status" >/dev/ttyS1
            [ "$ROUND" != 1 ] && read -r ROUND </run/round || exit
        done
    ); exit' 3>&- 4>&-
}

start_command() {
    # shellcheck disable=SC2016
    start-stop-daemon -S -b -p /run/none -x /bin/sh -- -c '/rnicsim/exec $0; exit' "$1" 3>&- 4>&-
}

# A mark is set while its file is not empty. Each waiter that wakes passes the line on to the next.
set_mark() {
    echo >"/run/marks/$1"
    [ ! -p "/run/waiters/$1" ] || echo 1<>"/run/waiters/$1"
}

# The kernel says nothing of a parameter that a built-in module lacks.
check_parameters() {
    for parameter in $PARAMETERS; do
        module=/sys/module/${parameter%%.*}
        [ -e "$module/initstate" ] || [ -e "$module/parameters/${parameter#*.}" ] || say "unknown-parameter $parameter"
    done
}

# Writes $1 to the kernel's setting $2, if this kernel has it.
tune() {
    [ ! -e "$2" ] || echo "$1" >"$2"
}

mkdir -p /run/marks /run/waiters
furnish
if [ -n "$ALONE" ]; then
    load
    join
    "$ENTER" /rnicsim/run
    stty sane
    poweroff -f
fi
# The host sends an NMI to a guest that has hung, to learn where.
tune 1 /proc/sys/kernel/unknown_nmi_panic
# These are how busybox's commands ask init. Each also ends a `read`.
trap 'say reboot' TERM
trap 'say power-off' USR1 USR2
say booted

while :; do
    read -r command argument <&3 || continue
    case $command in
    piece)
        attempt keep_piece
        say taken
        ;;
    load)
        attempt unpack && load
        check_parameters
        note_timers
        locate
        # A script's `dmesg -n 1` must not hide a report.
        tune 1 /sys/module/printk/parameters/ignore_loglevel
        say loaded
        ;;
    date) date -s "@$argument" >/dev/null ;;
    seed)
        echo "$argument" >/dev/urandom
        /rnicsim/reseed </dev/urandom
        ;;
    join)
        attempt unpack && join
        # Not before: init cannot wait for a module and take it from the host at once.
        tune /rnicsim/bin/modprobe /proc/sys/kernel/modprobe
        say ready
        ;;
    modules)
        attempt unpack && enter_modules
        say taken
        ;;
    start)
        BOOT=$argument
        start_script
        ;;
    rest) rest ;;
    round) begin_round "$argument" ;;
    exec) start_command "$argument" ;;
    collect) collect & ;;
    freeze) kill -s STOP -- -1 ;;
    next) echo 1<>/run/next ;;
    mark) set_mark "$argument" ;;
    scan) scan ;;
    describe) describe ;;
    stamp) echo "<4>$argument" >/dev/kmsg ;;
    timers) timers ;;
    unload) unload & ;;
    unplug) unplug "$argument" & ;;
    leaks) scan_for_leaks ;;
    signal) signal_users "$argument" ;;
    reset) reset_card "$argument" & ;;
    fail-allocation) fail_allocation "$argument" ;;
    kill)
        kill_all
        stty raw <&4
        say killed
        ;;
    esac
done
