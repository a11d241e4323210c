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

/// What ends the ids of the card at this place among its guest's.
fn suffix(place: usize) -> String {
    if place == 0 { String::new() } else { (place + 1).to_string() }
}

/// A card that is served at the path `socket`.
pub fn card(place: usize, function: &pci::Function, socket: &str) -> Vec<String> {
    vfio_user(place, function, socket, json!({}))
}

/// QEMU must wait for each write, so that it happens at one instruction. While it starts, it waits for the other guests' turns.
pub(crate) fn card_in_lockstep(
    place: usize,
    function: &pci::Function,
    socket: &str,
) -> Vec<String> {
    vfio_user(
        place,
        function,
        socket,
        json!({ "x-no-posted-writes": true, "x-msg-timeout": 600_000 }),
    )
}

fn vfio_user(
    place: usize,
    function: &pci::Function,
    socket: &str,
    mut device: Value,
) -> Vec<String> {
    device["driver"] = "vfio-user-pci".into();
    device["socket"] = json!({ "type": "unix", "path": socket });
    let mut arguments = Vec::new();
    if function.express {
        let bus = format!("rnic-port{}", suffix(place));
        arguments
            .extend(["-device".into(), format!("pcie-root-port,id={bus},chassis={}", place + 1)]);
        device["bus"] = bus.into();
    }
    arguments.extend(["-device".into(), device.to_string()]);
    arguments
}

fn virtio_net_device(id_end: &str, mac: Mac, mtu: u16) -> String {
    format!(
        "virtio-net-pci,netdev=rnic-net{id_end},mac={mac},host_mtu={mtu},romfile=,rx_queue_size=1024"
    )
}

/// A port that is served over vhost-user at the path `socket`.
pub fn virtio_net(place: usize, socket: &str, mac: Mac, mtu: u16) -> Vec<String> {
    let id_end = suffix(place);
    let chardev = format!("socket,id=rnic-link{id_end},path={}", escape(socket));
    let netdev = format!("vhost-user,id=rnic-net{id_end},chardev=rnic-link{id_end}");
    let device = virtio_net_device(&id_end, mac, mtu) + ",tx_queue_size=1024";
    ["-chardev", &chardev, "-netdev", &netdev, "-device", &device].map(String::from).into()
}

/// QEMU's own device moves the frames: vhost-user's threads run by the host's time, and keep a guest from being saved.
/// Its driver gets no more features than over vhost-user, so that it can be restored there.
pub(crate) fn virtio_net_by_datagrams(
    place: usize,
    socket: RawFd,
    mac: Mac,
    mtu: u16,
) -> Vec<String> {
    let id_end = suffix(place);
    let netdev = format!("dgram,id=rnic-net{id_end},local.type=fd,local.str={socket}");
    let device = virtio_net_device(&id_end, mac, mtu)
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
