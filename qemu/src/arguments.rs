//! The QEMU arguments that attach a card or a port.

use firmware::net::Mac;
use serde_json::json;

/// A comma in an option's value is doubled.
pub fn escape(value: &str) -> String {
    value.replace(',', ",,")
}

/// The device reaches guest memory by mapping it, so that memory must be shared.
pub fn memory(mebibytes: u64) -> Vec<String> {
    let backend = format!("memory-backend-memfd,id=ram,size={mebibytes}M,share=on");
    ["-machine", "q35,memory-backend=ram", "-m", &format!("{mebibytes}M"), "-object", &backend]
        .map(String::from)
        .into()
}

pub fn card(function: &pci::Function, socket: &str) -> Vec<String> {
    let mut device =
        json!({ "driver": "vfio-user-pci", "socket": { "type": "unix", "path": socket } });
    let mut arguments = Vec::new();
    if function.express {
        device["bus"] = "rnic-port".into();
        arguments.extend(["-device".into(), "pcie-root-port,id=rnic-port,chassis=1".into()]);
    }
    arguments.extend(["-device".into(), device.to_string()]);
    arguments
}

pub fn virtio_net(socket: &str, mac: Mac, mtu: u16) -> Vec<String> {
    let chardev = format!("socket,id=rnic-link,path={}", escape(socket));
    let device = format!(
        "virtio-net-pci,netdev=rnic-net,mac={mac},host_mtu={mtu},romfile=,rx_queue_size=1024,tx_queue_size=1024"
    );
    [
        "-chardev",
        &chardev,
        "-netdev",
        "vhost-user,id=rnic-net,chardev=rnic-link",
        "-device",
        &device,
    ]
    .map(String::from)
    .into()
}
