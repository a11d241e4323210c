//! The QEMU arguments that attach a card or a port, and that put a guest in lock-step.

use firmware::net::Mac;
use serde_json::{Value, json};
use std::os::fd::RawFd;

/// A comma in an option's value is doubled.
pub fn escape(value: &str) -> String {
    value.replace(',', ",,")
}

/// The device reaches guest memory by mapping it, so that memory must be shared.
pub fn memory(mebibytes: u64) -> Vec<String> {
    shared_memory("memory-backend-memfd", mebibytes)
}

/// Memory that is a file of ours. Only such memory can be left out of a migration.
pub(crate) fn memory_in(path: &str, mebibytes: u64) -> Vec<String> {
    shared_memory(&format!("memory-backend-file,mem-path={path}"), mebibytes)
}

fn shared_memory(backend: &str, mebibytes: u64) -> Vec<String> {
    let backend = format!("{backend},id=ram,size={mebibytes}M,share=on");
    ["-machine", "q35,memory-backend=ram", "-m", &format!("{mebibytes}M"), "-object", &backend]
        .map(String::from)
        .into()
}

/// A card that is served at the path `socket`.
pub fn card(function: &pci::Function, socket: &str) -> Vec<String> {
    vfio_user(function, socket, json!({}))
}

/// QEMU must wait for each write, so that it happens at one instruction. While it starts, it waits for the other guests' turns.
pub(crate) fn card_in_lockstep(function: &pci::Function, socket: &str) -> Vec<String> {
    vfio_user(function, socket, json!({ "x-no-posted-writes": true, "x-msg-timeout": 600_000 }))
}

fn vfio_user(function: &pci::Function, socket: &str, mut device: Value) -> Vec<String> {
    device["driver"] = "vfio-user-pci".into();
    device["socket"] = json!({ "type": "unix", "path": socket });
    let mut arguments = Vec::new();
    if function.express {
        device["bus"] = "rnic-port".into();
        arguments.extend(["-device".into(), "pcie-root-port,id=rnic-port,chassis=1".into()]);
    }
    arguments.extend(["-device".into(), device.to_string()]);
    arguments
}

fn virtio_net_device(mac: Mac, mtu: u16) -> String {
    format!("virtio-net-pci,netdev=rnic-net,mac={mac},host_mtu={mtu},romfile=,rx_queue_size=1024")
}

/// A port that is served over vhost-user at the path `socket`.
pub fn virtio_net(socket: &str, mac: Mac, mtu: u16) -> Vec<String> {
    let chardev = format!("socket,id=rnic-link,path={}", escape(socket));
    let netdev = "vhost-user,id=rnic-net,chardev=rnic-link";
    let device = virtio_net_device(mac, mtu) + ",tx_queue_size=1024";
    ["-chardev", &chardev, "-netdev", netdev, "-device", &device].map(String::from).into()
}

/// QEMU's own device moves the frames: vhost-user's threads run by the host's time, and keep a guest from being saved.
/// Its driver gets no more features than over vhost-user, so that it can be restored there.
pub(crate) fn virtio_net_by_datagrams(socket: RawFd, mac: Mac, mtu: u16) -> Vec<String> {
    let netdev = format!("dgram,id=rnic-net,local.type=fd,local.str={socket}");
    let device = virtio_net_device(mac, mtu)
        + ",ioeventfd=off,mrg_rxbuf=off,event_idx=off,queue_reset=off,guest_announce=off,ctrl_guest_offloads=off";
    ["-netdev", &netdev, "-device", &device].map(String::from).into()
}

/// The date at which a run in lock-step begins, since 1970. It is that of `-rtc` below.
pub(crate) const LOCKSTEP_DATE: std::time::Duration = std::time::Duration::from_secs(1_767_225_600);

/// An instruction takes 2 ns, and neither the date nor a random number comes from the host.
pub(crate) fn lockstep(plugin: &str, socket: RawFd) -> Vec<String> {
    let options = [
        ["-icount", "shift=1,sleep=off"],
        ["-rtc", "base=2026-01-01T00:00:00,clock=vm"],
        ["-seed", "1"],
        ["-plugin", &format!("{plugin},fd={socket}")],
    ];
    options.as_flattened().iter().map(|word| word.to_string()).collect()
}
