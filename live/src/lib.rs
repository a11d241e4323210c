//! A world in an event loop, with its ports, its files and its clock.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

mod cards;
mod clock;
pub mod control;
mod door;
pub mod files;
pub mod memory;
mod poller;
mod ports;
pub mod tap;
mod truncation;
pub mod vhost_user;

pub use door::{DeviceSocket, Inherited};
pub use poller::is_interrupted;
pub use ports::{Cable, Notice};

use clock::Clock;
use error::{Error, Result};
use files::{Destination, Files};
use firmware::time::{Time, earliest};
use poller::Poller;
use ports::{Port, Ports};
use sim::recording::Recorder;
use sim::{Input, Spec, World};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::Duration;

/// Virtual time may run this far ahead of real time: sleeping for a frame's 10 µs would take far longer.
const LEAD: Duration = Duration::from_micros(100);
/// How long what was written may stay in our buffers.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);
/// Steps of a virtual run between two looks at the outside.
const VIRTUAL_SLICE: usize = 256;

/// A token has its source in these low bits, and its node or its owner's number above them.
const SOURCE_BITS: u32 = 3;
const DOOR: u32 = 0;
const SERVER: u32 = 1;
const CABLE: u32 = 2;
const CONTROL: u32 = 3;
const OWNER: u32 = 4;

fn token(source: u32, index: usize) -> u32 {
    (index as u32) << SOURCE_BITS | source
}

pub struct Live {
    pub world: World,
    recorder: Option<Recorder<File>>,
    ports: Ports,
    poller: Poller,
    /// Without one, time jumps from deadline to deadline.
    clock: Option<Clock>,
    control: UnixListener,
    flush_due: Option<Time>,
    memory: memory::Watch,
}

impl Live {
    pub fn new(mut spec: Spec, destination: Option<&Destination>, real_time: bool) -> Result<Live> {
        spec.traced = destination.is_some();
        let (files, recorder) =
            destination.map(|destination| Files::create(destination, &spec)).transpose()?.unzip();
        let all = spec.nodes.iter().map(|_| Port::default()).collect();
        let ports = Ports {
            all,
            unflushed: Vec::new(),
            files,
            notices: Default::default(),
            read: Vec::new(),
        };
        let (mut poller, control) = (Poller::new()?, control::listen()?);
        poller.add(&control, token(CONTROL, 0))?;
        let (world, clock) =
            (World::new(spec).map_err(Error::Input)?, real_time.then(Clock::start));
        Ok(Live {
            world,
            recorder,
            ports,
            poller,
            clock,
            control,
            flush_due: None,
            memory: memory::Watch::new(),
        })
    }

    pub fn now(&self) -> Time {
        self.clock.as_ref().map_or(Time::ZERO, Clock::now).max(self.world.now())
    }

    /// The cards' timers stand still while the clock is paused.
    pub fn set_paused(&mut self, paused: bool) {
        self.clock.iter_mut().for_each(|clock| clock.set_paused(paused));
    }

    pub fn is_paused(&self) -> bool {
        self.clock.as_ref().is_some_and(Clock::is_paused)
    }

    pub fn input(&mut self, input: Input) {
        match &mut self.recorder {
            Some(recorder) => recorder.handle(&mut self.world, input, &mut self.ports),
            None => return self.world.handle(input, &mut self.ports),
        }
        self.flush_due.get_or_insert(self.world.now() + FLUSH_INTERVAL);
    }

    pub fn plug(&mut self, node: usize, cable: Box<dyn Cable>) -> Result<()> {
        self.poller.add(cable.descriptor(), token(CABLE, node))?;
        self.ports.all[node].cable = Some(cable);
        Ok(())
    }

    /// [`Notice::Ready`] says when `descriptor` is readable.
    pub fn watch(&mut self, descriptor: impl AsFd, number: usize) -> Result<()> {
        self.poller.add(descriptor, token(OWNER, number))
    }

    pub fn unwatch(&mut self, descriptor: impl AsFd) {
        self.poller.remove(descriptor);
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        self.ports.notices.pop_front()
    }

    /// Waits until something happens, or until `limit` at the latest, and deals with it.
    pub fn turn(&mut self, limit: Option<Time>) -> Result<()> {
        while let Some(node) = self.ports.unflushed.pop() {
            self.ports.all[node].cable.iter_mut().for_each(|cable| cable.flush());
        }
        let patience = match &self.clock {
            _ if !self.ports.notices.is_empty() => Some(Duration::ZERO),
            None => {
                self.run_virtually(limit);
                Some(Duration::ZERO)
            }
            Some(clock) if clock.is_paused() => None,
            Some(clock) => {
                let work = self
                    .world
                    .deadline()
                    .map(|due| Time(due.0.saturating_sub(LEAD.as_nanos() as u64)));
                earliest(earliest(work, limit), self.flush_due).map(|due| due.since(clock.now()))
            }
        };
        let ready = self.poller.wait(patience)?;
        self.catch_up(!ready.is_empty());
        for token in ready {
            let index = (token >> SOURCE_BITS) as usize;
            match token & ((1 << SOURCE_BITS) - 1) {
                DOOR => self.admit(index)?,
                SERVER => self.serve(index),
                CABLE => self.take_frames(index),
                CONTROL => self.serve_control(),
                _ => self.ports.notices.push_back(Notice::Ready(index as u32)),
            }
        }
        let now = self.now();
        if self.clock.is_some() && self.flush_due.take_if(|due| *due <= now).is_some() {
            self.flush();
        }
        self.ports.notices.extend(self.memory.complaint().map(Notice::Overgrown));
        Ok(())
    }

    /// Stops at a notice, so that what the owner does about it comes at the same time in every run.
    fn run_virtually(&mut self, limit: Option<Time>) {
        for _ in 0..VIRTUAL_SLICE {
            let Some(next) = earliest(self.world.deadline(), limit) else { return };
            self.input(Input::Advance(next));
            self.ports.notices.extend(self.memory.complaint().map(Notice::Overgrown));
            if Some(next) == limit || !self.ports.notices.is_empty() {
                return;
            }
        }
    }

    fn catch_up(&mut self, inputs_follow: bool) {
        let Some(real) = self.clock.as_ref().map(Clock::now) else { return };
        match self.world.deadline().filter(|due| *due <= real + LEAD) {
            Some(due) => self.input(Input::Advance(real.max(due))),
            None if inputs_follow && real > self.world.now() => self.input(Input::Advance(real)),
            None => {}
        }
    }

    fn take_frames(&mut self, node: usize) {
        let Some(cable) = &mut self.ports.all[node].cable else { return };
        match cable.receive() {
            Ok(frames) => {
                frames.into_iter().for_each(|bytes| self.input(Input::Frame { node, bytes }))
            }
            Err(why) => {
                self.poller.remove(cable.descriptor());
                self.ports.all[node].cable = None;
                self.ports.notices.push_back(Notice::Detached(node, Some(why)));
            }
        }
    }

    fn flush(&mut self) -> Vec<String> {
        self.recorder.iter_mut().for_each(Recorder::flush);
        self.ports.files.as_mut().map(Files::flush).unwrap_or_default()
    }

    /// Finishes the files, and says which of them are cut short.
    pub fn close_files(&mut self) -> Vec<String> {
        let mut notes = self.flush();
        if let Some(mut recorder) = self.recorder.take() {
            recorder.finish();
            notes.extend(
                recorder.cut.map(|why| format!("{} is cut short: {why}", files::RECORDING)),
            );
        }
        self.ports.files = None;
        notes
    }
}
