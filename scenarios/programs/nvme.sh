#!/bin/sh
# NVMe over Fabrics with the kernel's own target and host. $1 says which this is.
# A host takes the size of the target's disk in KiB, if that is not 256 MiB.
set -e
# The target's addresses. The host connects to each, and writes by way of the first.
PATHS=${PATHS:-192.0.2.2}

target() {
    mount -t configfs configfs /sys/kernel/config
    cd /sys/kernel/config/nvmet
    mkdir -p subsystems/disk/namespaces/1
    echo 1 >subsystems/disk/attr_allow_any_host
    printf /dev/ram0 >subsystems/disk/namespaces/1/device_path
    echo 1 >subsystems/disk/namespaces/1/enable
    port=0
    for address in $PATHS; do
        port=$((port + 1))
        mkdir ports/$port
        for setting in trtype=rdma adrfam=ipv4 "traddr=$address" trsvcid=4420; do
            echo "${setting#*=}" >"ports/$port/addr_${setting%=*}"
        done
        ln -s "$PWD/subsystems/disk" ports/$port/subsystems/disk
    done
    mark listening
    wait-mark finished
}

host() {
    dd if=/dev/urandom of=/tmp/data bs=256K count=$(($1 / 256))
    written=$(md5sum </tmp/data)
    wait-mark listening
    for address in $PATHS; do
        printf transport=rdma,traddr=%s,trsvcid=4420,nqn=disk,reconnect_delay=2 "$address" >/dev/nvme-fabrics
    done
    until [ -b /dev/nvme0n1 ]; do sleep 0.1; done
    mark writing
    dd if=/tmp/data of=/dev/nvme0n1 bs=1M oflag=direct conv=fsync
    [ "$(dd if=/dev/nvme0n1 bs=1M iflag=direct | md5sum)" = "$written" ]
    echo "$(blockdev --getsize64 /dev/nvme0n1) bytes read back with equal checksums"
    for controller in /sys/class/nvme/nvme*; do
        echo 1 >"$controller/delete_controller"
    done
    mark finished
}

case $1 in
target) target ;;
host) host "${2:-262144}" ;;
esac
