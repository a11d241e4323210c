#!/bin/sh
# How init gives a guest what programs take for granted on any Linux. A kernel may lack some of it.

furnish() {
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
    mkdir -p /dev/shm /dev/pts /var/crash
    mount -t devpts devpts /dev/pts
    mount -t debugfs debugfs /sys/kernel/debug
    # By way of /mnt, so as not to hide the files that it has.
    mount -t tmpfs -o size=100% tmpfs /mnt && cp -a /tmp/. /mnt && mount --move /mnt /tmp
    chmod 1777 /tmp
    mount -t tmpfs -o size=25% tmpfs /var/crash
    tune /var/crash/%e.%p.core /proc/sys/kernel/core_pattern
    # shellcheck disable=SC3045 # dash has it.
    ulimit -c unlimited
    tune '' /proc/sys/kernel/modprobe
    [ -e /usr/sbin/modprobe ] || [ -n "$ALONE" ] || ln -s /rnicsim/bin/modprobe /usr/sbin/modprobe
    export BOOT=1 TERM=dumb NO_COLOR=1 LS_COLORS=none
} 2>/dev/null

# libibverbs loads each provider that it is told of, in every program. Only those of the guest's devices stay.
drop_other_providers() {
    set --
    for file in /etc/libibverbs.d/*.driver; do
        name=${file##*/}
        case " $PROVIDERS siw rxe " in
        *" ${name%.driver} "*) ;;
        *) set -- "$@" "$file" ;;
        esac
    done
    rm -f "$@"
}

# Debian's modprobe reads only what its own depmod has written.
index_modules() {
    [ ! -x /usr/bin/kmod ] || /usr/sbin/depmod 2>/dev/null
}

# Adds the modules that the host has just sent to the tables.
enter_modules() {
    read -r release </proc/sys/kernel/osrelease
    cat /rnicsim/more.dep >>"/lib/modules/$release/modules.dep"
    cat /rnicsim/more.alias >>"/lib/modules/$release/modules.alias"
    index_modules
}
