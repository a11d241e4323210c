#!/bin/sh
# NVMe over Fabrics with the kernel's own target and host. $1 says which this is.
# A host takes the size of the target's disk in KiB, if that is not 256 MiB.
set -e

target() {
    mount -t configfs configfs /sys/kernel/config
    cd /sys/kernel/config/nvmet
    mkdir -p subsystems/disk/namespaces/1 ports/1
    echo 1 >subsystems/disk/attr_allow_any_host
    printf /dev/ram0 >subsystems/disk/namespaces/1/device_path
    echo 1 >subsystems/disk/namespaces/1/enable
    for setting in trtype=rdma adrfam=ipv4 traddr=192.0.2.2 trsvcid=4420; do
        echo "${setting#*=}" >"ports/1/addr_${setting%=*}"
    done
    ln -s "$PWD/subsystems/disk" ports/1/subsystems/disk
    mark listening
    wait-mark finished
}

host() {
    dd if=/dev/urandom of=/tmp/data bs=256K count=$(($1 / 256))
    written=$(md5sum </tmp/data)
    wait-mark listening
    printf transport=rdma,traddr=192.0.2.2,trsvcid=4420,nqn=disk,reconnect_delay=2 >/dev/nvme-fabrics
    until [ -b /dev/nvme0n1 ]; do sleep 0.1; done
    mark writing
    dd if=/tmp/data of=/dev/nvme0n1 bs=1M oflag=direct conv=fsync
    [ "$(dd if=/dev/nvme0n1 bs=1M iflag=direct | md5sum)" = "$written" ]
    echo "$(blockdev --getsize64 /dev/nvme0n1) bytes read back with equal checksums"
    echo 1 >/sys/class/nvme/nvme0/delete_controller
    mark finished
}

case $1 in
target) target ;;
host) host "${2:-262144}" ;;
esac
