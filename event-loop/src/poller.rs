//! Waits for descriptors, a deadline, or a signal.

use error::{Context, Result};
use event_manager::{
    EventManager, EventOps, EventSet, Events, MutEventSubscriber, SubscriberId, SubscriberOps,
};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use sim::NodeId;
use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// What a descriptor is to the loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Source {
    /// The socket at which a node's card waits for a client.
    Listener(NodeId),
    /// The vfio-user client of a node's card.
    Client(NodeId),
    Cable(NodeId),
    Control,
    Owner(Watch),
    /// These two only end a wait.
    Timer,
    Signal,
}

/// Names a descriptor that is watched for the loop's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Watch(pub(crate) usize);

struct Signals {
    caught: Arc<AtomicBool>,
    /// Readable from the first signal on.
    socket: UnixStream,
}

static SIGNALS: OnceLock<std::io::Result<Signals>> = OnceLock::new();

/// A second signal ends the process at once.
fn catch_signals() -> std::io::Result<Signals> {
    let caught = Arc::new(AtomicBool::new(false));
    let (socket, writer) = UnixStream::pair()?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register_conditional_default(signal, caught.clone())?;
        signal_hook::flag::register(signal, caught.clone())?;
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    Ok(Signals { caught, socket })
}

/// Whether a signal has asked this process to end.
pub fn is_interrupted() -> bool {
    matches!(SIGNALS.get(), Some(Ok(signals)) if signals.caught.load(Ordering::Relaxed))
}

/// Waits for one descriptor, outside the loop.
pub(crate) fn is_readable(descriptor: impl AsFd, patience: Duration) -> bool {
    first_readable(&[descriptor.as_fd()], patience).is_some()
}

/// Waits for several, outside the loop. Gives the place of the first one that is readable.
pub(crate) fn first_readable(descriptors: &[BorrowedFd], patience: Duration) -> Option<usize> {
    let timeout = Timespec::try_from(patience).ok();
    let mut all: Vec<_> = descriptors.iter().map(|one| PollFd::new(one, PollFlags::IN)).collect();
    rustix::io::retry_on_intr(|| poll(&mut all, timeout.as_ref())).ok()?;
    all.iter().position(|one| !one.revents().is_empty())
}

/// One descriptor's subscriber. Every handler needs the one world, so it only queues its source.
struct Subscriber {
    source: Source,
    ready: Rc<RefCell<Vec<Source>>>,
}

impl MutEventSubscriber for Subscriber {
    fn process(&mut self, _: Events, _: &mut EventOps) {
        self.ready.borrow_mut().push(self.source);
    }

    /// [`Poller::add`] registers the descriptor, as it can report a failure.
    fn init(&mut self, _: &mut EventOps) {}
}

pub(crate) struct Poller {
    manager: EventManager<Subscriber>,
    subscribers: HashMap<Source, SubscriberId>,
    ready: Rc<RefCell<Vec<Source>>>,
    /// The manager's own time-outs are whole milliseconds.
    timer: OwnedFd,
    alarm: Option<Instant>,
}

impl Poller {
    pub fn new() -> Result<Poller> {
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)
            .machine("make a timer")?;
        let mut poller = Poller {
            manager: EventManager::new().machine("make an event loop")?,
            subscribers: HashMap::new(),
            ready: Rc::default(),
            timer,
            alarm: None,
        };
        poller.subscribe(poller.timer.as_raw_fd(), Source::Timer)?;
        let signals = SIGNALS.get_or_init(catch_signals).as_ref().machine("catch signals")?;
        poller.add(&signals.socket, Source::Signal)?;
        Ok(poller)
    }

    pub fn add(&mut self, descriptor: impl AsFd, source: Source) -> Result<()> {
        self.subscribe(descriptor.as_fd().as_raw_fd(), source)
    }

    fn subscribe(&mut self, descriptor: RawFd, source: Source) -> Result<()> {
        let id = self.manager.add_subscriber(Subscriber { source, ready: self.ready.clone() });
        self.subscribers.insert(source, id);
        let events = Events::new_raw(descriptor, EventSet::IN);
        self.manager.event_ops(id).and_then(|mut ops| ops.add(events)).machine("watch a descriptor")
    }

    /// Call it while the descriptor is still open.
    pub fn remove(&mut self, source: Source) {
        if let Some(id) = self.subscribers.remove(&source) {
            let _ = self.manager.remove_subscriber(id);
        }
    }

    /// The sources that are readable, in an order that does not depend on the host.
    /// It may return before the time is up.
    pub fn wait(&mut self, patience: Option<Duration>) -> Result<Vec<Source>> {
        let timeout = if patience == Some(Duration::ZERO) {
            0
        } else {
            self.set_alarm(patience)?;
            -1
        };
        self.manager.run_with_timeout(timeout).machine("wait for events")?;
        let mut ready = self.ready.take();
        ready.retain(|source| !matches!(source, Source::Timer | Source::Signal));
        ready.sort_unstable();
        Ok(ready)
    }

    fn set_alarm(&mut self, patience: Option<Duration>) -> Result<()> {
        let now = Instant::now();
        let wanted = patience.and_then(|patience| now.checked_add(patience));
        // An alarm that is set for earlier is left: waking once for nothing is cheaper than setting it at every turn.
        let will_do = match self.alarm {
            Some(set) => now < set && wanted.is_none_or(|wanted| set <= wanted),
            None => wanted.is_none(),
        };
        if will_do {
            return Ok(());
        }
        // Zero turns the timer off.
        let span = wanted.map_or(Duration::ZERO, |wanted| wanted - now);
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: span.try_into().unwrap_or_default(),
        };
        rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)
            .machine("set the timer")?;
        self.alarm = wanted;
        Ok(())
    }
}
