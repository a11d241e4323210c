//! Listens to the guests and to the world, and keeps each informed of the other.

use super::channel::Request;
use super::guest::{Fate, Guest, GuestId, Life};
use super::{BreakdownCause, Ending, Exit, Session, Task, Unload, WrongAnswer};
use crate::kernel_log::{Line, MAX_TEXT};
use crate::machine::Stream;
use crate::snapshot::Transcript;
use error::Result;
use live::{Notice, Watch};
use setup::agent::{GuestCommand, GuestMessage, STAMP, Stage};
use sim::faults::Order;
use sim::{Input, NodeId, Remark};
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
                Notice::Unplug(node) => {
                    self.guests.iter_mut().filter(|guest| guest.spec.has(node)).for_each(|guest| {
                        guest.tell(GuestCommand::Unplug(guest.spec.number_of(node)))
                    })
                }
                Notice::Order(node, order) => self.order(node, order),
                Notice::Print(node, text) => self.nodes.keep_output(node, text.as_bytes()),
                Notice::Exit(node, status) => self.nodes.ended(node, Exit::Status(status)),
                Notice::Detached(node, Some(why)) => {
                    let name = &self.live.world.spec().nodes[node].name;
                    self.break_down(BreakdownCause::Guest(node), format!("node `{name}`: {why}"))
                }
                Notice::OverMemory(why) => self.break_down(BreakdownCause::Memory, why),
                Notice::OverTime(why) => self.break_down(BreakdownCause::RealTime, why),
                Notice::Warning(node, text) => {
                    log::warn!("{}: {text}", self.live.world.spec().nodes[node].name)
                }
                Notice::Step(step, reply) => self.take_step(step, reply),
                Notice::Attached(_) | Notice::Detached(_, None) => {}
            }
        }
        // A built-in client that has died will never say that it has ended.
        for node in self.live.world.dead().to_vec() {
            if self.nodes.any_runs()
                && self.nodes[node].kernel.is_none()
                && self.nodes.is_running(node)
            {
                self.nodes.ended(node, Exit::Killed);
            }
            self.doom(node, Fate::Die);
        }
        for guest in &mut self.guests {
            let Guest { spec, awaited, machine, .. } = guest;
            let mut listens =
                |port| spec.nodes().any(|node| self.live.world.is_listening(node, port));
            for (token, _) in awaited.extract_if(.., |(_, port)| listens(*port)) {
                machine.tell(&GuestCommand::Mark(token));
            }
            guest.machine.flush();
        }
    }

    fn order(&mut self, node: NodeId, order: Order) {
        let guest = self.guests.iter_mut().find(|guest| guest.spec.has(node));
        let passed = guest
            .map_or(Err("a fault's action needs a guest, and this is none"), |guest| {
                guest.order(node, order)
            });
        if let Err(why) = passed {
            let node = self.live.world.spec().guest_of(node);
            push_bounded(&mut self.nodes[node].orders_not_done, (order.name().into(), why.into()));
        }
    }

    /// A guest that is not up yet hears of it later.
    fn pass_on_mark(&mut self, name: String) {
        for guest in self.guests.iter_mut().filter(|guest| guest.stage == Some(Stage::Ready)) {
            guest.tell(GuestCommand::Mark(name.clone()));
        }
        self.marks.insert(name);
    }

    fn take_ready(&mut self, watch: Watch) {
        for id in self.ids() {
            if let Some(channel) = self.guests[id].machine.channel_of(watch) {
                self.listen(id, channel);
                return;
            }
        }
        self.ready.push(watch);
    }

    fn keep_kernel_line(&mut self, id: GuestId, line: &str) {
        let node = self.guests[id].spec.node();
        if line.ends_with(STAMP) {
            return self.guests[id].channel.answered(Request::Stamp);
        }
        self.note_kernel_line(id, line);
        let text = Line::parse(line).message.into();
        self.live.input(Input::Remark { node, kind: Remark::Kernel, text });
    }

    fn note_kernel_line(&mut self, id: GuestId, line: &str) {
        let guest = &mut self.guests[id];
        let node = guest.spec.node();
        if let Some(transcript) = &mut guest.transcript
            && (self.nodes[node].kernel_log.text.len() as u64) < MAX_TEXT
        {
            transcript.console.push(line.into());
        }
        self.nodes.write_kernel_line(node, line);
        self.nodes[node].kernel_log.add(line);
    }

    fn hear_line(&mut self, id: GuestId, line: &str) {
        let Some(message) = GuestMessage::parse(line) else { return };
        if let Some(transcript) = &mut self.guests[id].transcript {
            push_bounded(&mut transcript.agent, line.into());
        }
        self.heard(id, message);
    }

    /// Hears again what a restored guest had said. The trace has its kernel's lines from the card's recording.
    pub(super) fn recall(&mut self, id: GuestId, transcript: &Transcript) {
        transcript.console.iter().for_each(|line| self.note_kernel_line(id, line));
        transcript.agent.iter().for_each(|line| self.hear_line(id, line));
    }

    /// Takes what a guest's script and kernel have written so far.
    pub(super) fn drain(&mut self, id: GuestId) {
        // Bounded, as a guest can go on writing.
        for channel in [Stream::Output, Stream::Console] {
            (0..64).all(|_| self.listen(id, channel));
        }
    }

    /// Returns whether there was something.
    fn listen(&mut self, id: GuestId, channel: Stream) -> bool {
        let guest = &mut self.guests[id];
        let node = guest.spec.node();
        let Some((bytes, lines)) = guest.machine.receive(channel) else {
            guest.machine.unwatch(channel, &mut self.live);
            if channel == Stream::Qemu {
                self.lost(id);
            }
            return false;
        };
        if channel == Stream::Output {
            // A guest that has crashed runs on only to be looked at.
            if guest.life == Life::Dying {
                return !bytes.is_empty();
            }
            self.nodes.keep_output(node, &bytes);
        }
        for line in lines {
            match channel {
                Stream::Agent => self.hear_line(id, &line),
                Stream::Output => {
                    self.live.input(Input::Remark { node, kind: Remark::Script, text: line })
                }
                Stream::Console => self.keep_kernel_line(id, &line),
                Stream::Qemu if (self.guests[id].qemu_said.len() as u64) < MAX_TEXT => {
                    log::debug!("{line}");
                    self.guests[id].qemu_said.extend([&line, "\n"]);
                }
                Stream::Qemu | Stream::Stub => {}
                Stream::Monitor => match serde_json::from_str::<serde_json::Value>(&line)
                    .unwrap_or_default()["event"]
                    .as_str()
                {
                    Some(event @ ("STOP" | "RESUME"))
                        if self.guests[id].spec.debugger.is_some() =>
                    {
                        self.live.set_paused(event == "STOP")
                    }
                    _ => {}
                },
            }
        }
        !bytes.is_empty()
    }

    fn heard(&mut self, id: GuestId, message: GuestMessage) {
        let guest = &mut self.guests[id];
        let node = guest.spec.node();
        let outcome = &mut self.nodes[node];
        match message {
            GuestMessage::Mark(_)
            | GuestMessage::Exit(_)
            | GuestMessage::Reboot
            | GuestMessage::PowerOff
                if guest.life != Life::Running => {}
            GuestMessage::Step(command) => guest.step = Some(command),
            GuestMessage::Problem(text) => push_bounded(&mut outcome.problems, text),
            GuestMessage::NotDone { action, why } => {
                push_bounded(&mut outcome.orders_not_done, (action, why))
            }
            GuestMessage::NotAudited(why) => push_bounded(&mut outcome.audit_gaps, why),
            GuestMessage::LeaksScanned => guest.channel.answered(Request::Leaks),
            GuestMessage::UnknownParameter(name) => {
                push_bounded(&mut outcome.unknown_parameters, name)
            }
            GuestMessage::Reached(stage) if guest.stage < Some(stage) => {
                (guest.stage, guest.pieces_sent) = (Some(stage), 0);
                self.go_on(id);
                if stage == Stage::Ready {
                    self.catch_up(id);
                }
            }
            GuestMessage::Reached(_) => {}
            GuestMessage::Taken => {
                guest.module_archives.is_in_buffer = false;
                self.go_on(id);
            }
            GuestMessage::Need(name) if guest.stage == Some(Stage::Ready) => {
                if let Err(error) = guest.module_archives.add(&name, &guest.image) {
                    let why =
                        format!("guest `{}` cannot be given a module: {error}", guest.spec.name);
                    self.break_down(BreakdownCause::Guest(node), why);
                }
                self.go_on(id);
            }
            GuestMessage::Gave(len) => guest.given = Some(len),
            GuestMessage::Uncollected(text) => push_bounded(&mut outcome.complaints, text),
            GuestMessage::Reboot => self.heed_shutdown(id, true),
            GuestMessage::PowerOff => self.heed_shutdown(id, false),
            GuestMessage::Need(_) => {}
            GuestMessage::NotLoaded(name) => push_bounded(&mut outcome.modules_not_loaded, name),
            GuestMessage::Mark(name) => self.live.input(Input::Mark(name)),
            GuestMessage::Await { token, port } => push_bounded(&mut guest.awaited, (token, port)),
            GuestMessage::Exit(status) => {
                self.drain(id);
                self.nodes.ended(node, Exit::Status(status));
            }
            GuestMessage::Rest(unrest) => {
                guest.unrest = unrest;
                guest.channel.answered(Request::Rest);
            }
            GuestMessage::WrongAnswer(rule, text) => push_bounded(
                &mut outcome.wrong_answers,
                WrongAnswer { rule, text, round: self.round },
            ),
            GuestMessage::Printed { command, descriptor, bytes } => {
                self.steps.note_printed(id, command, descriptor, &bytes)
            }
            GuestMessage::Done { command, status } => self.steps.note_done(id, command, status),
            GuestMessage::Killed => {
                guest.was_killed = true;
                guest.channel.answered(Request::Kill);
                self.drain(id);
                self.nodes.ended(node, Exit::Killed);
            }
            GuestMessage::Task { thread, state, name } => {
                push_bounded(&mut guest.listing, Task::new(thread, &name, state, Vec::new()))
            }
            GuestMessage::Sleeps(count) => {
                if let Some(task) = guest.listing.last_mut() {
                    task.sleeps = count;
                }
            }
            GuestMessage::Unread { port, bytes } => {
                push_bounded(&mut outcome.unread_by_siw, (port, bytes))
            }
            GuestMessage::OfKernel => {
                if let Some(task) = guest.listing.last_mut() {
                    task.is_of_kernel = true;
                }
            }
            GuestMessage::Frame(frame) => {
                if let Some(task) = guest.listing.last_mut() {
                    push_bounded(&mut task.stack, frame);
                }
            }
            GuestMessage::Scanned { tainted } => {
                outcome.tainted = Some(tainted);
                guest.end_listing(self.live.now());
            }
            GuestMessage::Reloading(module) => guest.forget_place_of(&module),
            GuestMessage::Section(section) if guest.sections.contains(&section) => {}
            GuestMessage::Section(section) => push_bounded(&mut guest.sections, section),
            GuestMessage::Timers(span) => {
                guest.driver_timers = span;
                guest.channel.answered(Request::Timers);
            }
            GuestMessage::Unloaded { error } => {
                outcome.unload = Some(match (&outcome.unload, error) {
                    (Some(Unload::Stuck(span)), _) => Unload::Late(*span),
                    (_, Some(error)) => Unload::Failed(error),
                    (_, None) => Unload::Done,
                });
                guest.channel.answered(Request::Unload);
            }
        }
    }

    /// Joins a guest's script to a terminal until the script ends. `keys` reads what was typed, and
    /// gives `None` at its end; `show` gets the script's output.
    pub fn converse(
        &mut self,
        id: GuestId,
        keyboard: impl AsFd,
        mut keys: impl FnMut() -> Option<Vec<u8>>,
        mut show: impl FnMut(&[u8]),
    ) -> Result<Ending> {
        // A plain file cannot be watched, and is always ready.
        let watch = self.live.watch(&keyboard).ok();
        let (node, mut open, mut typed) = (self.guests[id].spec.node(), true, Vec::new());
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
                typed.drain(..session.guests[id].machine.send(Stream::Output, &typed));
            }
            session.nodes[node].exit.is_some()
        })
    }
}
