//! One QEMU process, and the channels to it.

use crate::arguments::{self, escape};
use error::{Context, Error, Result};
use rustix::net::{RecvFlags, SendFlags};
use setup::GuestSpec;
use setup::process::{inherited_path, tie};
use setup::{Kernel, Setup};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

const DEFAULT_MEMORY: u64 = 512;
/// An initramfs is in memory twice while it is unpacked, and may fill half of what is left.
const MEMORY_PER_IMAGE: u64 = 4;
const MAX_LINE: usize = 4096;
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=7 panic=-1 mitigations=off no_timer_check rootfstype=ramfs printk.time=1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Console,
    Agent,
    Output,
    /// QEMU's own messages. It ends when QEMU does.
    Qemu,
    /// QMP, for the events that say when the guest is stopped.
    Monitor,
}

impl Channel {
    pub const ALL: [Channel; 5] =
        [Channel::Console, Channel::Agent, Channel::Output, Channel::Qemu, Channel::Monitor];
}

/// A guest that is ready to start: all that can fail for its input's sake is done.
pub struct Plan {
    command: Command,
    inherited: Vec<OwnedFd>,
    pub kernel: Kernel,
    pub accelerator: &'static str,
}

pub struct Machine {
    child: Child,
    sockets: Vec<UnixStream>,
    /// What each channel has of an unfinished line.
    partial: [Vec<u8>; 5],
    /// What the agent has not taken yet.
    unsent: Vec<u8>,
}

impl Plan {
    pub fn new(setup: &Setup, guest: &GuestSpec, mtu: u16) -> Result<Plan> {
        let kernel = setup.kernel(&guest.kernel, &guest.base)?;
        let image = setup.image(guest, &kernel, mtu)?;
        let least = (image.size >> 20) * MEMORY_PER_IMAGE / 2 + 96;
        let memory = guest.memory.unwrap_or(
            DEFAULT_MEMORY.max(DEFAULT_MEMORY / 2 + (image.size >> 20) * MEMORY_PER_IMAGE),
        );
        if memory < least {
            return Err(Error::Input(format!(
                "node `{}` has {memory} MiB of `memory`, and its files need {least} MiB",
                guest.name
            )));
        }
        let accelerator = setup.accelerator(&kernel)?;
        let mut command = setup.emulator()?.bare(accelerator);
        command.args(arguments::memory(memory)).args([
            "-machine",
            "sata=off,smbus=off,i8042=off",
            "-smp",
            &guest.cpus.to_string(),
        ]);
        let mut line = KERNEL_ARGUMENTS.to_owned();
        // busybox's modprobe reads these too, so they reach modules as they reach what is built in.
        for (module, parameters) in &guest.module_args {
            line.extend(
                parameters
                    .split_whitespace()
                    .map(|parameter| format!(" {}.{parameter}", module.replace('-', "_"))),
            );
        }
        if guest.iommu {
            command.args([
                "-machine",
                "kernel-irqchip=split",
                "-device",
                "intel-iommu,caching-mode=on",
            ]);
            line += " intel_iommu=on";
        }
        if let Some(folder) = &guest.share {
            command.args([
                "-virtfs",
                &format!(
                    "local,path={},mount_tag=share,security_model=none,multidevs=remap",
                    escape(&folder.to_string_lossy())
                ),
            ]);
        }
        let mut inherited = Vec::new();
        if let Some(listener) = &guest.debugger {
            let socket =
                OwnedFd::from(listener.try_clone().machine("pass on the debugger's socket")?);
            command.args([
                "-chardev",
                &format!("socket,id=gdb,fd={},server=on,wait=off", socket.as_raw_fd()),
                "-gdb",
                "chardev:gdb",
            ]);
            inherited.push(socket);
            line += " nokaslr rcupdate.rcu_cpu_stall_suppress=1 nowatchdog";
        }
        let image = OwnedFd::from(image.file);
        command.arg("-kernel").arg(setup.bootable(&kernel)).args([
            "-initrd",
            &inherited_path(&image),
            "-append",
            &line,
        ]);
        inherited.push(image);
        Ok(Plan { command, inherited, kernel, accelerator })
    }

    /// `link` has the arguments that attach its card.
    pub fn start(self, link: &[String]) -> Result<Machine> {
        let Plan { mut command, mut inherited, .. } = self;
        let mut sockets = Vec::new();
        for channel in Channel::ALL {
            let (ours, theirs) = UnixStream::pair().machine("make a socket")?;
            sockets.push(ours);
            if channel == Channel::Qemu {
                command
                    .stdout(OwnedFd::from(theirs.try_clone().machine("make a socket")?))
                    .stderr(OwnedFd::from(theirs));
                continue;
            }
            command.args(["-chardev", &format!("socket,id={channel:?},fd={}", theirs.as_raw_fd())]);
            match channel {
                Channel::Monitor => command.args(["-qmp", "chardev:Monitor"]),
                _ => command.args(["-serial", &format!("chardev:{channel:?}")]),
            };
            inherited.push(theirs.into());
        }
        // In a group of its own, so that Ctrl-C reaches us alone and the results can be written.
        command.args(link).stdin(Stdio::null()).process_group(0);
        log::debug!("starting {command:?}");
        let child = tie(&mut command, inherited).spawn().machine("start QEMU")?;
        let machine = Machine { child, sockets, partial: Default::default(), unsent: Vec::new() };
        machine.send(Channel::Monitor, b"{\"execute\":\"qmp_capabilities\"}\n");
        Ok(machine)
    }
}

impl Machine {
    pub fn socket(&self, channel: Channel) -> &UnixStream {
        &self.sockets[channel as usize]
    }

    /// Returns how much was taken.
    pub fn send(&self, channel: Channel, bytes: &[u8]) -> usize {
        rustix::net::send(self.socket(channel), bytes, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)
            .unwrap_or(0)
    }

    pub fn tell(&mut self, line: &str) {
        self.unsent.extend(line.bytes().chain([b'\n']));
        self.flush();
    }

    pub fn flush(&mut self) {
        if !self.unsent.is_empty() {
            let sent = self.send(Channel::Agent, &self.unsent);
            self.unsent.drain(..sent);
        }
    }

    /// What has come on a channel, and the lines that this finishes. `None` at its end.
    pub fn receive(&mut self, channel: Channel) -> Option<(Vec<u8>, Vec<String>)> {
        let mut bytes = vec![0; 16 << 10];
        match rustix::net::recv(self.socket(channel), &mut bytes[..], RecvFlags::DONTWAIT) {
            Ok((len @ 1.., _)) => bytes.truncate(len),
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => bytes.clear(),
            _ => return None,
        }
        let (partial, mut lines) = (&mut self.partial[channel as usize], Vec::new());
        for &byte in &bytes {
            match byte {
                b'\n' => lines.push(
                    String::from_utf8_lossy(&std::mem::take(partial))
                        .trim_end_matches('\r')
                        .to_owned(),
                ),
                _ if partial.len() < MAX_LINE => partial.push(byte),
                _ => {}
            }
        }
        Some((bytes, lines))
    }

    /// Ends the process, and says how it ended. A stuck task would block a guest's own power-off.
    pub fn stop(&mut self) -> String {
        let _ = self.child.kill();
        self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.stop();
    }
}
