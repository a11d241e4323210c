//! A world in an event loop, with its ports, its files and its clock.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

pub mod control;
pub mod datagrams;
pub mod files;
pub mod lockstep;
pub mod memory;
mod poller;
mod ports;
mod real_time;
mod snapshots;
mod socket;
mod stand_in;
pub mod step;
pub mod tap;
mod truncation;
pub mod vhost_user;
mod wiring;

pub use poller::{Watch, is_interrupted};
pub use ports::{Cable, Notice};
pub use socket::{DeviceSocket, Inherited};

use error::{Error, Result};
use files::Destination;
use firmware::time::Time;
use lockstep::Lockstep;
use poller::Source;
use real_time::RealTime;
use sim::{Input, NodeId, Spec, World};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;
use wiring::Wiring;

/// Steps of a virtual run between two looks at the outside.
const VIRTUAL_SLICE: usize = 256;

/// By the real clock. Linux's `rdma_resolve_ip` sends its ARP request before it listens for the answer. An emulated
/// guest takes far longer between the two than a frame does, and a program whose answer is lost waits for its whole time-out.
const BROADCAST_LATENCY: Duration = Duration::from_millis(20);

/// The one source of a world's time.
pub enum TimeSource {
    /// It follows the host's clock.
    Real(RealTime),
    /// It jumps from deadline to deadline.
    Virtual,
    /// The guests' instructions drive it.
    Lockstep(Box<Lockstep>),
}

impl TimeSource {
    /// Real time, from now on.
    pub fn real() -> TimeSource {
        TimeSource::Real(RealTime::start())
    }
}

/// A world that runs. Its owner calls [`Live::turn`] again and again, and takes the notices in between.
pub struct Live {
    /// To look at. Every input goes through [`Live::input`], which records it.
    pub world: World,
    wiring: Wiring,
    time: TimeSource,
    control: UnixListener,
    memory: memory::Guard,
    /// How many descriptors the owner has had watched.
    watches: usize,
}

impl Live {
    /// With a `destination`, the world is traced and recorded.
    pub fn new(
        mut spec: Spec,
        destination: Option<&Destination>,
        time: TimeSource,
    ) -> Result<Live> {
        spec.traced = destination.is_some();
        spec.broadcast_latency = matches!(time, TimeSource::Real(_)).then_some(BROADCAST_LATENCY);
        let mut wiring = Wiring::new(&spec, destination)?;
        let control = control::listen()?;
        wiring.poller.add(&control, Source::Control)?;
        let world = World::new(spec).map_err(|error| Error::Input(error.to_string()))?;
        Ok(Live { world, wiring, time, control, memory: memory::Guard::new(), watches: 0 })
    }

    /// The present, which the world may not have been told of yet.
    pub fn now(&self) -> Time {
        match &self.time {
            TimeSource::Real(real) => real.now().max(self.world.now()),
            _ => self.world.now(),
        }
    }

    /// The cards' timers stand still while real time is paused.
    pub fn set_paused(&mut self, paused: bool) {
        if let TimeSource::Real(real) = &mut self.time {
            real.set_paused(paused);
        }
    }

    /// Whether real time is paused.
    pub fn is_paused(&self) -> bool {
        matches!(&self.time, TimeSource::Real(real) if real.is_paused())
    }

    /// The scheduler, if the guests run in lock-step.
    pub fn lockstep(&mut self) -> Option<&mut Lockstep> {
        match &mut self.time {
            TimeSource::Lockstep(lockstep) => Some(lockstep),
            _ => None,
        }
    }

    /// Gives the world an input, and records it.
    pub fn input(&mut self, input: Input) {
        if let (Input::Start, Some(lockstep)) = (&input, self.lockstep()) {
            lockstep.renew_real_limit();
        }
        self.wiring.input(&mut self.world, input);
    }

    /// Joins a node that is a port to something outside.
    pub fn plug(&mut self, node: NodeId, cable: Box<dyn Cable>) -> Result<()> {
        self.wiring.plug(node, cable)
    }

    /// Serves a node's card to whoever connects to `socket`, one after another.
    pub fn open(&mut self, node: NodeId, socket: DeviceSocket) -> Result<()> {
        self.wiring.listen(node, socket)
    }

    /// Serves a node's card to a client that is connected already.
    pub fn attach(&mut self, node: NodeId, socket: UnixStream) -> Result<()> {
        self.wiring.attach(&self.world, node, socket)
    }

    /// Forgets the guest of `node`, whose QEMU has ended, and resets its card. Another can then take its place.
    pub fn remove_guest(&mut self, node: NodeId) {
        self.go_on_without(node);
        self.wiring.disconnect(&mut self.world, node);
    }

    /// Lets time go on in lock-step, where it stands still once a QEMU has ended.
    pub fn go_on_without(&mut self, node: NodeId) {
        if let Some(lockstep) = self.lockstep() {
            lockstep.remove(node);
        }
    }

    /// [`Notice::Ready`] says when `descriptor` is readable. Of several, the one first watched comes first.
    pub fn watch(&mut self, descriptor: impl AsFd) -> Result<Watch> {
        let watch = Watch(self.watches);
        self.watches += 1;
        self.wiring.poller.add(descriptor, Source::Owner(watch)).map(|()| watch)
    }

    /// Call it while the descriptor is still open.
    pub fn unwatch(&mut self, watch: Watch) {
        self.wiring.poller.remove(Source::Owner(watch));
    }

    /// The oldest notice that the owner has not taken.
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.wiring.ports.notices.pop_front()
    }

    /// Waits until something happens, or until `limit` at the latest, and deals with it.
    pub fn turn(&mut self, limit: Option<Time>) -> Result<()> {
        self.wiring.flush_cables();
        let patience = match &mut self.time {
            _ if self.wiring.has_notices() => Some(Duration::ZERO),
            TimeSource::Real(real) => {
                real.patience(&self.world, Time::earliest(limit, self.wiring.flush_due))
            }
            TimeSource::Virtual => {
                self.run_virtually(limit);
                Some(Duration::ZERO)
            }
            TimeSource::Lockstep(lockstep) => {
                Some(lockstep.step(&mut self.world, &mut self.wiring, limit)?)
            }
        };
        let ready = self.wiring.poller.wait(patience)?;
        if let TimeSource::Real(real) = &self.time
            && let Some(now) = real.catch_up(&self.world, !ready.is_empty())
        {
            self.input(Input::Advance(now));
        }
        for source in ready {
            self.handle(source)?;
        }
        // A virtual run is too quick to be watched.
        let is_watchable = !matches!(self.time, TimeSource::Virtual);
        if is_watchable && self.wiring.flush_due.is_some_and(|due| due <= self.now()) {
            self.wiring.flush_files();
        }
        self.check_memory();
        Ok(())
    }

    fn handle(&mut self, source: Source) -> Result<()> {
        match source {
            Source::Listener(node) => self.wiring.accept(&self.world, node)?,
            Source::Client(node) => _ = self.wiring.serve(&mut self.world, node),
            Source::Cable(node) => self.wiring.take_frames(&mut self.world, node),
            Source::Control => self.serve_control(),
            Source::Owner(watch) => self.wiring.notify(Notice::Ready(watch)),
            Source::Timer | Source::Signal => {}
        }
        Ok(())
    }

    fn check_memory(&mut self) {
        if let Some(complaint) = self.memory.complaint() {
            self.wiring.notify(Notice::OverMemory(complaint));
        }
    }

    /// Stops at a notice, so that what the owner does about it comes at the same time in every run.
    fn run_virtually(&mut self, limit: Option<Time>) {
        for _ in 0..VIRTUAL_SLICE {
            let Some(next) = Time::earliest(self.world.deadline(), limit) else { return };
            self.input(Input::Advance(next));
            self.check_memory();
            if Some(next) == limit || self.wiring.has_notices() {
                return;
            }
        }
    }

    /// Shows `observer` each event from now on. A world that writes no files has none.
    pub fn observe(&mut self, observer: sim::trace::SharedObserver) {
        for event in &self.wiring.ports.restored_events {
            observer.borrow_mut().observe(event);
        }
        self.wiring.ports.observers.push(observer);
    }

    /// Finishes the files, and says which of them are cut short.
    pub fn close_files(&mut self) -> Vec<files::CutFile> {
        let mut cut = self.wiring.close_files();
        cut.extend(self.lockstep().and_then(Lockstep::flush));
        cut
    }
}
