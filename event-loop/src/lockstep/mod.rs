//! The scheduler of lock-step: only one party runs at a time, a guest or the world.
//!
//! A guest's clock counts its instructions. It runs for a turn, and then meets the scheduler.
//! Whatever crosses between a guest and the host does so while that guest stands still.

mod debugger;
mod link;
mod target;

pub use debugger::{Debugger, StopRequest};
pub use plugin::protocol::NEVER;

use crate::files::{Destination, Log};
use crate::poller::{Source, is_interrupted, is_readable};
use crate::ports::Notice;
use crate::wiring::Wiring;
use error::Result;
use firmware::time::Time;
use link::{GLANCE, Link};
use plugin::protocol::{Attention, Grant, Report};
use rand_core::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;
use sim::{Input, NodeId, World};
use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// The file with a line for each turn: the node, when the turn ended, and when the guest has work again.
pub const TURNS: &str = "turns.tsv";

/// In nanoseconds. The seed picks each turn's length, and with that where QEMU changes processors.
/// What a guest can print in the longest fits into a pipe.
const QUANTUM: Range<u64> = 1_000..1_000_000;
/// How far one guest may get ahead of another, in nanoseconds.
const SKEW: u64 = 200_000;
const DEFAULT_REAL_LIMIT: Duration = Duration::from_secs(600);

static REAL_LIMIT: OnceLock<Duration> = OnceLock::new();

/// The real time that the boot may take, and then each run of the scripts. It is for the whole process.
pub fn set_real_limit(limit: Duration) {
    REAL_LIMIT.get_or_init(|| limit);
}

/// How the owner of a guest gets its attention.
#[derive(Default)]
pub struct Bell {
    has_input: Cell<bool>,
    nmi: Cell<bool>,
}

impl Bell {
    /// Says that something has been written to the guest. An idle one would sleep through that.
    pub fn ring(&self) {
        self.has_input.set(true);
    }

    /// Has the guest's next turn begin with a non-maskable interrupt.
    pub fn inject_nmi(&self) {
        self.nmi.set(true);
        self.ring();
    }
}

struct Guest {
    node: NodeId,
    /// That node, and those of its further cards.
    cards: Rc<[NodeId]>,
    link: Rc<Link>,
    bell: Rc<Bell>,
    /// When its last turn ended. It has had none while QEMU starts.
    now: Option<Time>,
    /// When it has work again.
    wake: Time,
    /// How far the world's clock is ahead of its own, which goes on from its snapshot's.
    lag: u64,
}

impl Guest {
    fn to_world(&self, time: u64) -> Time {
        Time((time + self.lag).min(NEVER))
    }

    fn to_own(&self, time: Time) -> u64 {
        if time == Time(NEVER) { NEVER } else { time.0.saturating_sub(self.lag) }
    }
}

/// What the guests have done so far. Two runs that differ are all but sure to differ in this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub turns: u64,
    /// Turns that ended with the guest idle.
    pub sleeps: u64,
    /// Of every turn's times.
    pub hash: u64,
    /// The plugin has passed the check of [`Lockstep::check_debugging`].
    pub can_debug: bool,
}

/// The guests' own time.
pub struct Lockstep {
    guests: Vec<Guest>,
    dice: Pcg64Mcg,
    tally: Tally,
    log: Option<Log>,
    debugger: Option<Debugger>,
    checks_debugging: bool,
    real_limit: Duration,
    real_start: Instant,
    /// A guest has gone, or was left in mid-turn. Nothing moves from then on.
    halted: bool,
    /// That guest's node.
    lost: Option<NodeId>,
}

impl Lockstep {
    /// With a `destination`, it writes [`TURNS`].
    pub fn new(seed: u64, destination: Option<&Destination>) -> Result<Lockstep> {
        let create = |to: &Destination| Log::create(&to.folder, TURNS, to.limit);
        Ok(Lockstep {
            guests: Vec::new(),
            dice: Pcg64Mcg::seed_from_u64(seed),
            tally: Tally::default(),
            log: destination.map(create).transpose()?,
            debugger: None,
            checks_debugging: false,
            real_limit: REAL_LIMIT.get().copied().unwrap_or(DEFAULT_REAL_LIMIT),
            real_start: Instant::now(),
            halted: false,
            lost: None,
        })
    }

    /// Lowers the limit of real time, if it is higher.
    pub fn shorten_real_limit(&mut self, most: Duration) {
        self.real_limit = self.real_limit.min(most);
    }

    /// In place of the limit that [`set_real_limit`] has set.
    pub fn with_real_limit(self, real_limit: Duration) -> Lockstep {
        Lockstep { real_limit, ..self }
    }

    /// Takes on the guest that has these `cards`, and whose plugin is at the other end of `socket`.
    pub fn add(&mut self, cards: &[NodeId], socket: UnixStream) -> Result<Rc<Bell>> {
        let link = Rc::new(Link::new(socket)?);
        let bell = Rc::new(Bell::default());
        self.guests.push(Guest {
            node: cards[0],
            cards: cards.into(),
            link,
            bell: bell.clone(),
            now: None,
            wake: Time::ZERO,
            lag: 0,
        });
        Ok(bell)
    }

    /// Gives the guest of `node` no more turns. If its end has halted the others, they go on.
    pub(crate) fn remove(&mut self, node: NodeId) {
        self.guests.retain(|guest| guest.node != node);
        self.halted &= self.lost != Some(node);
    }

    /// Lets a debugger stop the guests from now on. It may take all the real time that it likes.
    pub fn attach(&mut self, debugger: Debugger) {
        self.debugger = Some(debugger);
        self.real_limit = Duration::MAX;
    }

    /// Has the plugin of a machine that is yet to start try all that a debugger needs.
    pub fn check_debugging(&mut self) {
        self.checks_debugging = true;
    }

    /// What the guests have done so far.
    pub fn tally(&self) -> Tally {
        self.tally
    }

    /// Whether every guest has ended its last turn idle, and has had no input since.
    pub(crate) fn is_idle(&self, wiring: &Wiring) -> bool {
        self.guests.iter().all(|guest| {
            let has_input = guest.bell.has_input.get() || is_stirred(&guest.cards, wiring);
            !has_input && guest.now.is_some_and(|now| now < guest.wake)
        })
    }

    /// Ends the turns of idle guests for good, so that their QEMUs can save them.
    pub fn release(&mut self) {
        for guest in &self.guests {
            guest.link.send(Grant { release: true, ..Grant::default() }.encode());
        }
        self.halted = true;
    }

    /// The limit in real time counts from now.
    pub(crate) fn renew_real_limit(&mut self) {
        self.real_start = Instant::now();
    }

    /// Says why [`TURNS`] is cut short, if it is.
    pub(crate) fn flush(&mut self) -> Option<crate::files::CutFile> {
        self.log.as_mut()?.flush()
    }

    /// Gives one party its turn, which does not go past `limit`. Returns how long the loop may then sleep.
    pub(crate) fn step(
        &mut self,
        world: &mut World,
        wiring: &mut Wiring,
        limit: Option<Time>,
    ) -> Result<Duration> {
        if self.must_end(wiring) || self.halted {
            return Ok(GLANCE);
        }
        if self.guests.iter().any(|guest| guest.now.is_none()) {
            // All in one step: the loop would serve a starting QEMU's card at a time of the host's.
            for index in 0..self.guests.len() {
                if self.guests[index].now.is_none() {
                    self.meet_first(index, world, wiring)?;
                }
            }
            return Ok(Duration::ZERO);
        }
        self.wake_guests(world, wiring);
        let due = Time::earliest(world.deadline(), limit).unwrap_or(Time(NEVER)).min(Time(NEVER));
        match (0..self.guests.len()).min_by_key(|&index| self.guests[index].wake) {
            Some(index) if self.guests[index].wake < due => {
                let horizon = self.grant(index, due);
                self.follow(index, horizon, world, wiring);
            }
            _ if due == Time(NEVER) => return Ok(GLANCE),
            _ => wiring.input(world, Input::Advance(due.max(world.now()))),
        }
        Ok(Duration::ZERO)
    }

    /// Serves a starting QEMU until its guest stands in front of its first instruction.
    fn meet_first(&mut self, index: usize, world: &mut World, wiring: &mut Wiring) -> Result<()> {
        let (cards, link) = (self.guests[index].cards.clone(), self.guests[index].link.clone());
        while !wiring.serve_until(world, &cards, link.as_fd(), GLANCE)? && !self.must_end(wiring) {}
        self.follow(index, Time::ZERO, world, wiring);
        Ok(())
    }

    /// Whether a signal or the limit in real time ends the run. The owner hears of the latter.
    fn must_end(&mut self, wiring: &mut Wiring) -> bool {
        let is_late = self.real_start.elapsed() > self.real_limit;
        if is_late {
            wiring.notify(Notice::OverTime(format!(
                "the guests in lock-step have used up their {} of real time, which is `--real-time-limit`",
                humantime::format_duration(self.real_limit)
            )));
        }
        is_late || is_interrupted()
    }

    /// An idle guest that has had an interrupt, a frame or input has work now.
    fn wake_guests(&mut self, world: &World, wiring: &mut Wiring) {
        for guest in &mut self.guests {
            let mut has_work = guest.bell.has_input.take();
            for &card in guest.cards.iter() {
                let port = &mut wiring.ports.all[card];
                has_work |= port.cable.as_mut().is_some_and(|cable| cable.flush());
                has_work |= std::mem::take(&mut port.is_stirred);
            }
            if has_work {
                guest.wake = guest.wake.min(world.now().max(guest.now.unwrap_or_default()));
            }
        }
    }

    /// Lets a guest run, at most until `due`. Returns its horizon.
    fn grant(&mut self, index: usize, due: Time) -> Time {
        let attention = self.attention(self.guests[index].node);
        let guest = &self.guests[index];
        let others = self.guests.iter().filter(|other| other.node != guest.node);
        let horizon = others.map(|other| Time(other.wake.0 + SKEW)).fold(due, Time::min);
        let grant = Grant {
            start: guest.to_own(guest.wake),
            quantum: QUANTUM.start + self.dice.next_u64() % (QUANTUM.end - QUANTUM.start),
            horizon: guest.to_own(horizon),
            nmi: guest.bell.nmi.take(),
            attention,
            release: false,
        };
        guest.link.send(grant.encode());
        horizon
    }

    /// Serves a running guest until its turn ends.
    fn follow(&mut self, index: usize, mut horizon: Time, world: &mut World, wiring: &mut Wiring) {
        let (node, cards) = (self.guests[index].node, self.guests[index].cards.clone());
        let link = self.guests[index].link.clone();
        while let Some(report) = link.receive(|| self.must_end(wiring)) {
            match report {
                Report::Access { now } => {
                    let now = self.guests[index].to_world(now);
                    self.reach(now, world, wiring);
                    let may_have_signalled = serve_cards(&cards, world, wiring);
                    self.reach(now, world, wiring);
                    // QEMU takes an interrupt only at a meeting.
                    if may_have_signalled || is_stirred(&cards, wiring) {
                        horizon = now;
                    }
                    horizon = horizon.min(world.deadline().unwrap_or(horizon));
                    let attention = self.attention(node);
                    let horizon = self.guests[index].to_own(horizon);
                    link.send(Grant { horizon, attention, ..Grant::default() }.encode());
                }
                Report::Stopped { address, at_breakpoint } => {
                    if let Some(debugger) = &mut self.debugger {
                        // So that the files show all that has led here.
                        wiring.flush_trace();
                        debugger.serve(node, &link, address, at_breakpoint);
                    }
                }
                Report::Value(_) => self.tally.can_debug = self.checks_debugging,
                Report::Meeting { now, wake } => {
                    let guest = &mut self.guests[index];
                    if guest.now.is_none() {
                        guest.lag = world.now().0.saturating_sub(now);
                    }
                    let (now, wake) = (guest.to_world(now), guest.to_world(wake));
                    (guest.now, guest.wake) = (Some(now), wake);
                    self.note_turn(node, now.0, wake.0);
                    self.reach(now, world, wiring);
                    return;
                }
            }
        }
        // The owner hears of a QEMU that has gone. Its card is left as it is, at whatever time its socket closes.
        (self.halted, self.lost) = (true, Some(node));
        for &card in self.guests.iter().flat_map(|guest| guest.cards.iter()) {
            wiring.poller.remove(Source::Client(card));
        }
    }

    fn attention(&mut self, node: NodeId) -> Attention {
        let unwatched = if self.checks_debugging { Attention::Check } else { Attention::None };
        self.debugger.as_mut().map_or(unwatched, |debugger| debugger.attention(node))
    }

    /// Brings the world to `time`, with all its work until then done, and each piece at its own time.
    fn reach(&mut self, time: Time, world: &mut World, wiring: &mut Wiring) {
        while let Some(due) = world.deadline()
            && due <= time.max(world.now())
            && !self.must_end(wiring)
        {
            wiring.input(world, Input::Advance(due));
        }
        if world.now() < time {
            wiring.input(world, Input::Advance(time));
        }
    }

    fn note_turn(&mut self, node: NodeId, now: u64, wake: u64) {
        let mut hasher = DefaultHasher::new();
        (self.tally.hash, node, now, wake).hash(&mut hasher);
        self.tally.hash = hasher.finish();
        self.tally.turns += 1;
        self.tally.sleeps += u64::from(wake > now);
        if let Some(log) = &mut self.log {
            log.write(&[format!("{node}\t{now}\t{wake}\n").as_bytes()]);
        }
    }
}

fn is_stirred(cards: &[NodeId], wiring: &Wiring) -> bool {
    cards.iter().any(|&card| wiring.ports.all[card].is_stirred)
}

/// Answers all that a guest has sent to its cards. Returns whether some of that was for the
/// vfio-user server alone, which signals a pending interrupt when it is unmasked.
fn serve_cards(cards: &[NodeId], world: &mut World, wiring: &mut Wiring) -> bool {
    let mut for_server = false;
    for &node in cards {
        while let Some(server) = &wiring.ports.all[node].server
            && is_readable(server, Duration::ZERO)
        {
            for_server |= wiring.serve(world, node) == 0;
        }
    }
    for_server
}
