//! Listens to the guests and to the world, and keeps each informed of the other.

use super::{Ending, Exit, MAX_TEXT, Session, Task};
use crate::kernel_log;
use crate::machine::Channel;
use error::Result;
use live::Notice;
use setup::agent::Said;
use sim::{Input, Remark};
use std::os::fd::AsFd;

/// Of a scan's tasks and a task's frames, and of what a guest may wait for or complain of.
const MAX_ITEMS: usize = 4096;
/// The number that the owner's own descriptor is watched under.
const OWNERS: usize = 1 << 20;

impl Session {
    pub(super) fn take_notices(&mut self) {
        while let Some(notice) = self.live.next_notice() {
            match notice {
                Notice::Ready(number) if number as usize == OWNERS => self.ready.push(OWNERS),
                Notice::Ready(number) => {
                    let (guest, channel) = (
                        number as usize / Channel::ALL.len(),
                        Channel::ALL[number as usize % Channel::ALL.len()],
                    );
                    self.listen(guest, channel);
                }
                Notice::Mark(name) => self
                    .guests
                    .iter_mut()
                    .for_each(|guest| guest.machine.tell(&format!("mark {name}"))),
                Notice::Unplug(node) => self
                    .guests
                    .iter_mut()
                    .filter(|guest| guest.spec.node == node)
                    .for_each(|guest| guest.machine.tell("unplug")),
                Notice::Print(node, text) => self.keep_output(node, text.as_bytes()),
                Notice::Exit(node, status) => self.ended(node, Exit::Status(status)),
                Notice::Detached(node, Some(why)) => {
                    _ = self.broken.get_or_insert(format!(
                        "node `{}`: {why}",
                        self.live.world.spec().nodes[node].name
                    ))
                }
                Notice::Overgrown(why) => _ = self.broken.get_or_insert(why),
                Notice::Warning(node, text) => {
                    log::warn!("{}: {text}", self.live.world.spec().nodes[node].name)
                }
                Notice::Attached(_) | Notice::Detached(_, None) => {}
            }
        }
        // A built-in client that has died will never say that it has ended.
        for node in self.live.world.dead().to_vec() {
            if self.running > 0 && self.nodes[node].kernel.is_none() && self.is_running(node) {
                self.ended(node, Exit::Killed);
            }
        }
        for guest in &mut self.guests {
            let node = guest.spec.node;
            for (token, _) in
                guest.awaited.extract_if(.., |(_, port)| self.live.world.is_listening(node, *port))
            {
                guest.machine.tell(&format!("mark {token}"));
            }
            guest.machine.flush();
        }
    }

    fn ended(&mut self, node: usize, exit: Exit) {
        if self.nodes[node].exit.is_none() {
            self.nodes[node].exit = Some(exit);
            self.running = self.running.saturating_sub(1);
        }
    }

    fn keep_output(&mut self, node: usize, bytes: &[u8]) {
        self.logs[node][0].iter_mut().for_each(|log| log.write_now(&[bytes]));
        if (self.nodes[node].output.len() as u64) < MAX_TEXT {
            self.nodes[node].output.extend_from_slice(bytes);
        }
    }

    /// Takes what a guest's script and kernel have written so far.
    pub(super) fn drain(&mut self, guest: usize) {
        // Bounded, as a guest can go on writing.
        for channel in [Channel::Output, Channel::Console] {
            (0..64).all(|_| self.listen(guest, channel));
        }
    }

    /// Returns whether there was something.
    fn listen(&mut self, index: usize, channel: Channel) -> bool {
        let guest = &mut self.guests[index];
        let node = guest.spec.node;
        let Some((bytes, lines)) = guest.machine.receive(channel) else {
            self.live.unwatch(guest.machine.socket(channel));
            if channel == Channel::Qemu {
                self.lost(index);
            }
            return false;
        };
        if channel == Channel::Output {
            self.keep_output(node, &bytes);
        }
        for line in lines {
            match channel {
                Channel::Agent => {
                    Said::parse(&line).into_iter().for_each(|said| self.heard(index, said))
                }
                Channel::Output => {
                    self.live.input(Input::Remark { node, kind: Remark::Script, text: line })
                }
                Channel::Console => {
                    self.logs[node][1]
                        .iter_mut()
                        .for_each(|log| log.write_now(&[line.as_bytes(), b"\n"]));
                    if (self.nodes[node].console.len() as u64) < MAX_TEXT {
                        self.nodes[node].console.extend([&line, "\n"]);
                    }
                    self.live.input(Input::Remark {
                        node,
                        kind: Remark::Kernel,
                        text: kernel_log::message(&line).into(),
                    });
                }
                Channel::Qemu if (self.guests[index].qemu_said.len() as u64) < MAX_TEXT => {
                    log::debug!("{line}");
                    self.guests[index].qemu_said.extend([&line, "\n"]);
                }
                Channel::Qemu => {}
                Channel::Monitor => match serde_json::from_str::<serde_json::Value>(&line)
                    .unwrap_or_default()["event"]
                    .as_str()
                {
                    Some(event @ ("STOP" | "RESUME"))
                        if self.guests[index].spec.debugger.is_some() =>
                    {
                        self.live.set_paused(event == "STOP")
                    }
                    _ => {}
                },
            }
        }
        !bytes.is_empty()
    }

    fn lost(&mut self, index: usize) {
        let status = self.guests[index].machine.stop();
        self.drain(index);
        let guest = &mut self.guests[index];
        // QEMU takes SIGTERM for an orderly end.
        guest.qemu_failed =
            status != "exit status: 0" || guest.qemu_said.contains("terminating on signal");
        let why = match &self.nodes[guest.spec.node].console[..] {
            console if console.contains("Kernel panic") => "its kernel panicked".into(),
            _ if guest.qemu_failed => {
                format!("its QEMU ended ({status}){}", setup::process::last_lines(&guest.qemu_said))
            }
            "" => "its kernel reset the machine before it printed anything on ttyS0".into(),
            _ => "it rebooted or powered off".into(),
        };
        self.broken.get_or_insert(format!("guest `{}` has stopped: {why}", guest.spec.name));
    }

    fn heard(&mut self, index: usize, said: Said) {
        let guest = &mut self.guests[index];
        let node = guest.spec.node;
        match said {
            Said::Problem(text) if self.nodes[node].problems.len() < MAX_ITEMS => {
                self.nodes[node].problems.push(text)
            }
            Said::Ready => guest.ready = true,
            Said::Mark(name) => self.live.input(Input::Mark(name)),
            Said::Await { token, port } if guest.awaited.len() < MAX_ITEMS => {
                guest.awaited.push((token, port))
            }
            Said::Exit(_) | Said::Killed => {
                guest.killing &= said != Said::Killed;
                self.drain(index);
                self.ended(
                    node,
                    if let Said::Exit(status) = said { Exit::Status(status) } else { Exit::Killed },
                );
            }
            Said::Task { thread, stuck, name } => {
                let found = guest.scanning.iter_mut().filter(|tasks| tasks.len() < MAX_ITEMS);
                found.for_each(|tasks| {
                    tasks.push((Task { thread, name: name.clone(), stack: Vec::new() }, stuck))
                });
            }
            Said::Frame(frame) => {
                if let Some((task, _)) = guest
                    .scanning
                    .as_mut()
                    .and_then(|tasks| tasks.last_mut())
                    .filter(|(task, _)| task.stack.len() < MAX_ITEMS)
                {
                    task.stack.push(frame);
                }
            }
            Said::Scanned { tainted } => {
                (guest.tasks, self.nodes[node].tainted) =
                    (guest.scanning.take().unwrap_or_default(), Some(tainted))
            }
            Said::Problem(_) | Said::Await { .. } => {}
        }
    }

    /// Joins a guest's script to a terminal until the script ends. `keys` reads what was typed, and
    /// gives `None` at its end; `show` gets the script's output.
    pub fn converse(
        &mut self,
        guest: usize,
        keyboard: impl AsFd,
        mut keys: impl FnMut() -> Option<Vec<u8>>,
        mut show: impl FnMut(&[u8]),
    ) -> Result<Ending> {
        // A plain file cannot be watched, and is always ready.
        let watched = self.live.watch(&keyboard, OWNERS).is_ok();
        let (node, mut open, mut typed) = (self.guests[guest].spec.node, true, Vec::new());
        self.until(None, |session| {
            show(&std::mem::take(&mut session.nodes[node].output));
            if open && (session.ready.pop().is_some() || !watched) {
                let more = keys();
                open = more.is_some();
                typed.extend(more.unwrap_or_else(|| b"\nexit\n".to_vec()));
                if !open {
                    session.live.unwatch(&keyboard);
                }
            }
            if !typed.is_empty() {
                typed.drain(..session.guests[guest].machine.send(Channel::Output, &typed));
            }
            session.nodes[node].exit.is_some()
        })
    }
}
