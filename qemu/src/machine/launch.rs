//! Starts QEMU, and joins it to a live world.

use super::{End, Machine, Ram, Stream};
use crate::arguments;
use error::{Context, Result};
use live::datagrams::Datagrams;
use live::lockstep::Bell;
use live::vhost_user::VhostUser;
use live::{DeviceSocket, Live};
use setup::process::{inherited_path, memory_file, tie};
use setup::{GuestCard, Nic};
use sim::NodeId;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;

/// What a QEMU is started for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Run,
    /// Its guest is to be saved.
    Snapshot,
}

/// QEMU's command, and the descriptors that it names.
pub struct Launch {
    pub command: Command,
    inherited: Vec<OwnedFd>,
    ram: Ram,
    purpose: Purpose,
    is_restored: bool,
}

fn pipe() -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = std::io::pipe().machine("make a pipe")?;
    Ok((reader.into(), writer.into()))
}

fn our_end(
    channel: Stream,
    reader: OwnedFd,
    writer: Option<OwnedFd>,
    live: &mut Live,
) -> Result<End> {
    for descriptor in writer.iter().chain([&reader]) {
        rustix::io::ioctl_fionbio(descriptor, true).machine("use a pipe")?;
    }
    Ok(End { channel, watch: live.watch(&reader)?, reader, writer, partial: Vec::new() })
}

impl Launch {
    /// With so much memory, in MiB.
    pub fn new(command: Command, memory: u64, purpose: Purpose) -> Result<Launch> {
        let ram = Ram::new(memory)?;
        let file = ram.file.try_clone().machine("share the guest's memory")?;
        let mut launch =
            Launch { command, inherited: Vec::new(), ram, purpose, is_restored: false };
        let path = launch.pass_as_file(file.into());
        launch.command.args(arguments::memory_in(&path, memory));
        Ok(launch)
    }

    /// QEMU is to wait for a snapshot, in place of a kernel.
    pub fn await_snapshot(&mut self) {
        self.command.args(["-S", "-incoming", "defer"]);
        self.is_restored = true;
    }

    /// Leaves a descriptor open for QEMU, and gives its number.
    pub fn pass(&mut self, descriptor: OwnedFd) -> RawFd {
        let number = descriptor.as_raw_fd();
        self.inherited.push(descriptor);
        number
    }

    /// Leaves a descriptor open for QEMU, and gives the path at which QEMU can open it.
    pub fn pass_as_file(&mut self, descriptor: OwnedFd) -> String {
        let path = inherited_path(&descriptor);
        self.inherited.push(descriptor);
        path
    }

    /// Gives the machine the card at this place among its cards.
    pub fn connect(&mut self, place: usize, card: &GuestCard, live: &mut Live) -> Result<()> {
        let GuestCard { node, nic, .. } = *card;
        let mac = live.world.spec().mac(node);
        let mtu = live.world.spec().mtu;
        let in_lockstep = live.lockstep().is_some();
        let link = match nic {
            Nic::Card(model) => {
                let (socket, path) = DeviceSocket::private()?;
                live.open(node, socket)?;
                if in_lockstep {
                    arguments::card_in_lockstep(place, model.function, &path)
                } else {
                    arguments::card(place, model.function, &path)
                }
            }
            Nic::VirtioNet { .. } if in_lockstep || self.purpose == Purpose::Snapshot => {
                let (cable, socket) = Datagrams::pair()?;
                live.plug(node, Box::new(cable))?;
                arguments::virtio_net_by_datagrams(place, self.pass(socket), mac, mtu)
            }
            Nic::VirtioNet { .. } => {
                let (socket, path) = DeviceSocket::private()?;
                live.plug(node, Box::new(VhostUser::serve(socket)?))?;
                arguments::virtio_net(place, &path, mac, mtu)
            }
        };
        self.command.args(link);
        Ok(())
    }

    /// Starts the guest that has these `cards`, by the clock of `live`.
    pub fn start(mut self, cards: &[NodeId], live: &mut Live) -> Result<Machine> {
        let mut ends = Vec::new();
        for channel in [Stream::Console, Stream::Agent, Stream::Output] {
            ends.push(self.add_serial_port(channel, live)?);
        }
        let (reader, writer) = pipe()?;
        self.command.stdout(writer.try_clone().machine("make a pipe")?).stderr(writer);
        ends.push(our_end(Stream::Qemu, reader, None, live)?);
        let bell = self.add_plugin(cards, live)?;
        let migrates = self.is_restored || self.purpose == Purpose::Snapshot;
        if migrates || bell.is_none() {
            ends.push(self.add_socket(Stream::Monitor, "-qmp", live)?);
        }
        if migrates {
            ends.push(self.add_socket(Stream::Stub, "-gdb", live)?);
        }
        let devices = memory_file("devices").machine("make a file for QEMU's devices")?;
        let devices_path = self.pass_as_file(devices.try_clone().machine("pass on a file")?.into());
        // In a group of its own, so that Ctrl-C reaches us alone and the results can be written.
        self.command.stdin(Stdio::null()).process_group(0);
        log::debug!("starting {:?}", self.command);
        let child = tie(&mut self.command, self.inherited).spawn().machine("start QEMU")?;
        let ram = Arc::new(self.ram);
        let machine = Machine { child, ends, unsent: Vec::new(), bell, ram, devices, devices_path };
        if machine.bell.is_none() {
            machine.send(Stream::Monitor, b"{\"execute\":\"qmp_capabilities\"}\n");
        }
        Ok(machine)
    }

    /// On pipes. The port writes a byte at a time, and a socket is full after a few hundred of those.
    fn add_serial_port(&mut self, channel: Stream, live: &mut Live) -> Result<End> {
        let (reader, output) = pipe()?;
        let (input, writer) = pipe()?;
        let output = self.pass_as_file(output);
        let input = self.pass_as_file(input);
        self.command
            .args(["-chardev", &format!("file,id={channel:?},path={output},input-path={input}")])
            .args(["-serial", &format!("chardev:{channel:?}")]);
        our_end(channel, reader, Some(writer), live)
    }

    /// For what QEMU's `option` serves.
    fn add_socket(&mut self, channel: Stream, option: &str, live: &mut Live) -> Result<End> {
        let (ours, theirs) = UnixStream::pair().machine("make a socket")?;
        let chardev = format!("socket,id={channel:?},fd={}", self.pass(theirs.into()));
        self.command.args(["-chardev", &chardev, option, &format!("chardev:{channel:?}")]);
        let writer = ours.try_clone().machine("make a socket")?;
        our_end(channel, ours.into(), Some(writer.into()), live)
    }

    fn pass_library(&mut self, image: &[u8]) -> Result<String> {
        let unpack = || -> std::io::Result<File> {
            let mut file = memory_file("plugin")?;
            file.write_all(image).map(|()| file)
        };
        Ok(self.pass_as_file(unpack().machine("unpack the plugin")?.into()))
    }

    /// Has the addresses of the instructions that run written to `log`, from the address `start` on.
    pub fn add_coverage(&mut self, log: &File, start: u64) -> Result<()> {
        let library = self.pass_library(plugin::COVERAGE)?;
        let log = self.pass(log.try_clone().machine("pass on a file")?.into());
        self.command.args(["-plugin", &format!("{library},fd={log},from={start}")]);
        Ok(())
    }

    /// Puts the guest under the scheduler, if there is one.
    fn add_plugin(&mut self, cards: &[NodeId], live: &mut Live) -> Result<Option<Rc<Bell>>> {
        let Some(lockstep) = live.lockstep() else { return Ok(None) };
        let library = self.pass_library(plugin::IMAGE)?;
        let (ours, theirs) = UnixStream::pair().machine("make a socket")?;
        let socket = self.pass(theirs.into());
        self.command.env("LD_PRELOAD", &library).args(arguments::lockstep(&library, socket));
        lockstep.add(cards, ours).map(Some)
    }
}
