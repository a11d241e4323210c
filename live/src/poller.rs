//! Waits for descriptors, a deadline, or a signal.

use error::{Context, Result};
use event_manager::{
    EventManager, EventOps, EventSet, Events, MutEventSubscriber, SubscriberId, SubscriberOps,
};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

const OWN: u32 = u32::MAX;

/// The flag that a signal sets, and a socket that is readable from then on.
static SIGNALS: OnceLock<std::io::Result<(Arc<AtomicBool>, UnixStream)>> = OnceLock::new();

/// A second signal ends the process at once.
fn catch_signals() -> std::io::Result<(Arc<AtomicBool>, UnixStream)> {
    let (flag, (reader, writer)) = (Arc::new(AtomicBool::new(false)), UnixStream::pair()?);
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register_conditional_default(signal, flag.clone())?;
        signal_hook::flag::register(signal, flag.clone())?;
        signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
    }
    Ok((flag, reader))
}

pub fn is_interrupted() -> bool {
    matches!(SIGNALS.get(), Some(Ok((flag, _))) if flag.load(Ordering::Relaxed))
}

#[derive(Default)]
struct Ready(Vec<u32>);

impl MutEventSubscriber for Ready {
    fn process(&mut self, events: Events, _: &mut EventOps) {
        self.0.extend(Some(events.data()).filter(|&token| token != OWN));
    }

    fn init(&mut self, _: &mut EventOps) {}
}

pub struct Poller {
    manager: EventManager<Ready>,
    ready: SubscriberId,
    /// The manager's own time-outs are whole milliseconds.
    timer: OwnedFd,
    alarm: Option<Instant>,
}

impl Poller {
    pub fn new() -> Result<Poller> {
        let mut manager = EventManager::new().machine("make an event loop")?;
        let ready = manager.add_subscriber(Ready::default());
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)
            .machine("make a timer")?;
        let events = Events::with_data_raw(timer.as_raw_fd(), OWN, EventSet::IN);
        manager.event_ops(ready).and_then(|mut ops| ops.add(events)).machine("watch the timer")?;
        let mut poller = Poller { manager, ready, timer, alarm: None };
        poller
            .add(&SIGNALS.get_or_init(catch_signals).as_ref().machine("catch signals")?.1, OWN)?;
        Ok(poller)
    }

    pub fn add(&mut self, descriptor: impl AsFd, token: u32) -> Result<()> {
        let events = Events::with_data_raw(descriptor.as_fd().as_raw_fd(), token, EventSet::IN);
        self.manager
            .event_ops(self.ready)
            .and_then(|mut ops| ops.add(events))
            .machine("watch a descriptor")
    }

    pub fn remove(&mut self, descriptor: impl AsFd) {
        let events = Events::empty_raw(descriptor.as_fd().as_raw_fd());
        let _ = self.manager.event_ops(self.ready).and_then(|mut ops| ops.remove(events));
    }

    /// The tokens of the descriptors that are readable. It may return none before the time is up.
    pub fn wait(&mut self, patience: Option<Duration>) -> Result<Vec<u32>> {
        let (now, polling) = (Instant::now(), patience == Some(Duration::ZERO));
        let alarm = patience.and_then(|patience| now.checked_add(patience));
        // An alarm that is set for earlier is left: waking once for nothing is cheaper than setting it at every turn.
        if !polling
            && self
                .alarm
                .map_or(alarm.is_some(), |set| set <= now || alarm.is_some_and(|alarm| alarm < set))
        {
            let it_value = alarm
                .and(patience)
                .and_then(|patience| patience.try_into().ok())
                .unwrap_or_default();
            let setting = Itimerspec { it_interval: Timespec::default(), it_value };
            rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)
                .machine("set the timer")?;
            self.alarm = alarm;
        }
        self.manager.run_with_timeout(if polling { 0 } else { -1 }).machine("wait for events")?;
        Ok(self
            .manager
            .subscriber_mut(self.ready)
            .map(|ready| std::mem::take(&mut ready.0))
            .unwrap_or_default())
    }
}
