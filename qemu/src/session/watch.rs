//! Listens to the guests and to the world, and keeps each informed of the other.

use super::guest::{Fate, Life, Request, STAMP};
use super::{Cause, Ending, Exit, Session, Task, Unload};
use crate::kernel_log::{Line, MAX_TEXT};
use crate::machine::Channel;
use crate::snapshot::Transcript;
use error::Result;
use live::{Notice, Watch};
use setup::agent::{Said, Stage};
use sim::faults::Order;
use sim::{Input, Remark};
use std::os::fd::AsFd;

/// Of a scan's tasks and a task's frames, and of what a guest may wait for or complain of.
const MAX_ITEMS: usize = 4096;

fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    if list.len() < MAX_ITEMS {
        list.push(item);
    }
}

impl Session {
    pub(super) fn take_notices(&mut self) {
        while let Some(notice) = self.live.next_notice() {
            match notice {
                Notice::Ready(watch) => self.take_ready(watch),
                Notice::Mark(name) => self.pass_on_mark(name),
                Notice::Reboot(node) => self.doom_to_reboot(node),
                Notice::Unplug(node) => self
                    .guests
                    .iter_mut()
                    .filter(|guest| guest.spec.node == node)
                    .for_each(|guest| guest.machine.tell("unplug")),
                Notice::Order(node, order) => self.order(node, order),
                Notice::Print(node, text) => self.keep_output(node, text.as_bytes()),
                Notice::Exit(node, status) => self.ended(node, Exit::Status(status)),
                Notice::Detached(node, Some(why)) => {
                    let name = &self.live.world.spec().nodes[node].name;
                    self.break_down(Cause::Guest(node), format!("node `{name}`: {why}"))
                }
                Notice::OverMemory(why) => self.break_down(Cause::Memory, why),
                Notice::OverTime(why) => self.break_down(Cause::RealTime, why),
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
            self.doom(node, Fate::Die);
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

    fn order(&mut self, node: usize, order: Order) {
        let guest = self.guests.iter_mut().find(|guest| guest.spec.node == node);
        let passed = guest
            .map_or(Err("a fault's action needs a guest, and this is none"), |guest| {
                guest.order(order)
            });
        if let Err(why) = passed {
            push_bounded(&mut self.nodes[node].orders_not_done, (order.name().into(), why.into()));
        }
    }

    /// A guest that is not up yet hears of it later.
    fn pass_on_mark(&mut self, name: String) {
        for guest in self.guests.iter_mut().filter(|guest| guest.stage == Some(Stage::Ready)) {
            guest.machine.tell(&format!("mark {name}"));
        }
        self.marks.insert(name);
    }

    /// A driver may never get to the allocation that was to fail.
    pub(super) fn note_spared_allocations(&mut self) {
        for guest in &self.guests {
            let node = &mut self.nodes[guest.spec.node];
            let failed = node.kernel_log.text.matches("FAULT_INJECTION: forcing a failure").count();
            if failed < guest.doomed_allocations {
                let wanted = guest.doomed_allocations;
                let why = format!(
                    "it fired {wanted} times, and the kernel's log tells of {failed} failures"
                );
                node.orders_not_done.push((Order::FailAllocation(1).name().into(), why));
            }
        }
    }

    fn take_ready(&mut self, watch: Watch) {
        for index in 0..self.guests.len() {
            if let Some(channel) = self.guests[index].machine.channel_of(watch) {
                self.listen(index, channel);
                return;
            }
        }
        self.ready.push(watch);
    }

    pub(super) fn ended(&mut self, node: usize, exit: Exit) {
        if self.nodes[node].exit.is_none() {
            self.nodes[node].exit = Some(exit);
            self.running = self.running.saturating_sub(1);
        }
    }

    fn keep_output(&mut self, node: usize, bytes: &[u8]) {
        if let Some(logs) = &mut self.logs[node] {
            logs.output.write_now(&[bytes]);
        }
        self.nodes[node].keep_output(bytes);
    }

    fn keep_kernel_line(&mut self, index: usize, line: &str) {
        let node = self.guests[index].spec.node;
        if line.ends_with(STAMP) {
            return self.guests[index].answered(Request::Stamp);
        }
        self.note_kernel_line(index, line);
        let text = Line::parse(line).message.into();
        self.live.input(Input::Remark { node, kind: Remark::Kernel, text });
    }

    fn note_kernel_line(&mut self, index: usize, line: &str) {
        let guest = &mut self.guests[index];
        let node = guest.spec.node;
        if let Some(transcript) = &mut guest.transcript
            && (self.nodes[node].kernel_log.text.len() as u64) < MAX_TEXT
        {
            transcript.console.push(line.into());
        }
        self.write_kernel_line(node, line);
        self.nodes[node].kernel_log.add(line);
    }

    pub(super) fn write_kernel_line(&mut self, node: usize, line: &str) {
        if let Some(logs) = &mut self.logs[node] {
            logs.console.write_now(&[line.as_bytes(), b"\n"]);
        }
    }

    fn hear_line(&mut self, index: usize, line: &str) {
        let Some(said) = Said::parse(line) else { return };
        if let Some(transcript) = &mut self.guests[index].transcript {
            push_bounded(&mut transcript.agent, line.into());
        }
        self.heard(index, said);
    }

    /// Hears again what a restored guest had said. The trace has its kernel's lines from the card's recording.
    pub(super) fn recall(&mut self, index: usize, transcript: &Transcript) {
        transcript.console.iter().for_each(|line| self.note_kernel_line(index, line));
        transcript.agent.iter().for_each(|line| self.hear_line(index, line));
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
            guest.machine.unwatch(channel, &mut self.live);
            if channel == Channel::Qemu {
                self.lost(index);
            }
            return false;
        };
        if channel == Channel::Output {
            // A guest that has crashed runs on only to be looked at.
            if guest.life == Life::Dying {
                return !bytes.is_empty();
            }
            self.keep_output(node, &bytes);
        }
        for line in lines {
            match channel {
                Channel::Agent => self.hear_line(index, &line),
                Channel::Output => {
                    self.live.input(Input::Remark { node, kind: Remark::Script, text: line })
                }
                Channel::Console => self.keep_kernel_line(index, &line),
                Channel::Qemu if (self.guests[index].qemu_said.len() as u64) < MAX_TEXT => {
                    log::debug!("{line}");
                    self.guests[index].qemu_said.extend([&line, "\n"]);
                }
                Channel::Qemu | Channel::Stub => {}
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

    fn heard(&mut self, index: usize, said: Said) {
        let guest = &mut self.guests[index];
        let node = guest.spec.node;
        let outcome = &mut self.nodes[node];
        match said {
            Said::Mark(_) | Said::Exit(_) | Said::Reboot | Said::PowerOff
                if guest.life != Life::Running => {}
            Said::Step(command) => guest.step = Some(command),
            Said::Problem(text) => push_bounded(&mut outcome.problems, text),
            Said::NotDone { action, why } => {
                push_bounded(&mut outcome.orders_not_done, (action, why))
            }
            Said::NotAudited(why) => push_bounded(&mut outcome.audit_gaps, why),
            Said::LeaksScanned => guest.answered(Request::Leaks),
            Said::UnknownParameter(name) => push_bounded(&mut outcome.unknown_parameters, name),
            Said::Reached(stage) if guest.stage < Some(stage) => {
                (guest.stage, guest.pieces_sent) = (Some(stage), 0);
                self.go_on(index);
                if stage == Stage::Ready {
                    self.catch_up(index);
                }
            }
            Said::Reached(_) => {}
            Said::Taken => {
                guest.parcels.is_in_window = false;
                self.go_on(index);
            }
            Said::Need(name) if guest.stage == Some(Stage::Ready) => {
                if let Err(error) = guest.parcels.add(&name, &guest.image) {
                    let why =
                        format!("guest `{}` cannot be given a module: {error}", guest.spec.name);
                    self.break_down(Cause::Guest(node), why);
                }
                self.go_on(index);
            }
            Said::Gave(len) => guest.given = Some(len),
            Said::Uncollected(text) => push_bounded(&mut outcome.complaints, text),
            Said::Reboot => self.heed_shutdown(index, true),
            Said::PowerOff => self.heed_shutdown(index, false),
            Said::Need(_) => {}
            Said::NotLoaded(name) => push_bounded(&mut outcome.modules_not_loaded, name),
            Said::Mark(name) => self.live.input(Input::Mark(name)),
            Said::Await { token, port } => push_bounded(&mut guest.awaited, (token, port)),
            Said::Exit(status) => {
                self.drain(index);
                self.ended(node, Exit::Status(status));
            }
            Said::Killed => {
                guest.was_killed = true;
                guest.answered(Request::Kill);
                self.drain(index);
                self.ended(node, Exit::Killed);
            }
            Said::Task { thread, state, name } => {
                push_bounded(&mut guest.listing, Task::new(thread, &name, state, Vec::new()))
            }
            Said::Sleeps(count) => {
                if let Some(task) = guest.listing.last_mut() {
                    task.sleeps = count;
                }
            }
            Said::Unread { port, bytes } => push_bounded(&mut outcome.unread_by_siw, (port, bytes)),
            Said::OfKernel => {
                if let Some(task) = guest.listing.last_mut() {
                    task.is_of_kernel = true;
                }
            }
            Said::Frame(frame) => {
                if let Some(task) = guest.listing.last_mut() {
                    push_bounded(&mut task.stack, frame);
                }
            }
            Said::Scanned { tainted } => {
                outcome.tainted = Some(tainted);
                guest.end_listing(self.live.now());
            }
            Said::Section(section) => push_bounded(&mut guest.sections, section),
            Said::Timers(span) => {
                guest.driver_timers = span;
                guest.answered(Request::Timers);
            }
            Said::Unloaded { error } => {
                outcome.unload = Some(match (&outcome.unload, error) {
                    (Some(Unload::Stuck(span)), _) => Unload::Late(*span),
                    (_, Some(error)) => Unload::Failed(error),
                    (_, None) => Unload::Done,
                });
                guest.answered(Request::Unload);
            }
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
        let watch = self.live.watch(&keyboard).ok();
        let (node, mut open, mut typed) = (self.guests[guest].spec.node, true, Vec::new());
        self.until(None, |session| {
            show(&std::mem::take(&mut session.nodes[node].output));
            if open && (session.ready.pop().is_some() || watch.is_none()) {
                let more = keys();
                open = more.is_some();
                typed.extend(more.unwrap_or_else(|| b"\nexit\n".to_vec()));
                if !open && let Some(watch) = watch {
                    session.live.unwatch(watch);
                }
            }
            if !typed.is_empty() {
                typed.drain(..session.guests[guest].machine.send(Channel::Output, &typed));
            }
            session.nodes[node].exit.is_some()
        })
    }
}
