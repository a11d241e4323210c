//! The socket of `rnicsim ctl`: one JSON line in, one out.
//!
//! It is in the abstract namespace, so that no file outlives a crash. That has no permissions, so
//! each side checks that the other is the same user.

use crate::poller::{is_interrupted, is_readable};
use crate::step::{Reply, TestStep};
use crate::{Live, Notice, TimeSource};
use error::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sim::Input;
use sim::faults::{FaultSpec, Rule};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

const MAX_REQUEST: u64 = 1 << 20;
const MAX_FAULTS: usize = 4096;
/// The cards wait meanwhile, and QEMU gives them 5 s.
const SERVER_PATIENCE: Duration = Duration::from_millis(500);
/// How often a wait looks whether it should give up.
const GLANCE: Duration = Duration::from_millis(100);
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

/// What `ctl` can ask.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The world's `Spec`.
    Describe,
    Show,
    AddFault(Box<FaultSpec>),
    /// By number, from 1; without one, all.
    ClearFault(Option<usize>),
    Mark(String),
    Step(TestStep),
}

fn prefix() -> String {
    format!("rnicsim-ctl-{}-", rustix::process::geteuid().as_raw())
}

fn is_own(socket: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(socket)
        .is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// An instance is named by its process id, and by a serial number too if the process runs several worlds at once.
pub(crate) fn listen() -> Result<UnixListener> {
    static SERIAL: AtomicU32 = AtomicU32::new(2);
    let bind = |instance: String| {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(prefix() + &instance)?)
    };
    let pid = std::process::id();
    let listener = bind(pid.to_string())
        .or_else(|_| bind(format!("{pid}.{}", SERIAL.fetch_add(1, Ordering::Relaxed))));
    listener
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
        .machine("make the control socket")
}

/// This user's running instances.
pub fn instances() -> Vec<String> {
    let sockets = std::fs::read("/proc/net/unix").unwrap_or_default();
    let prefix = format!(" @{}", prefix());
    let sockets = String::from_utf8_lossy(&sockets);
    let mut found: Vec<String> =
        sockets.lines().filter_map(|line| Some(line.split_once(&prefix)?.1.into())).collect();
    found.sort();
    found.dedup();
    found
}

/// Sends a request to one of the [`instances`], and waits for its answer.
pub fn ask(instance: &str, request: &Request) -> Result<Value> {
    let exchange = || -> std::io::Result<std::result::Result<Value, String>> {
        let mut socket =
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(prefix() + instance)?)?;
        if !is_own(&socket) {
            return Err(std::io::Error::other("its socket is another user's"));
        }
        // A step ends with its run at the latest.
        socket
            .set_read_timeout((!matches!(request, Request::Step(_))).then_some(CLIENT_PATIENCE))?;
        socket.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
        Ok(serde_json::from_reader(BufReader::new(socket))?)
    };
    exchange().input(format_args!("reach rnicsim {instance}"))?.map_err(Error::Input)
}

impl Live {
    pub(crate) fn serve_control(&mut self) {
        let Ok((socket, _)) = self.control.accept() else { return };
        if !is_own(&socket) {
            return;
        }
        let mut line = String::new();
        let _ = socket
            .set_read_timeout(Some(SERVER_PATIENCE))
            .and(socket.set_write_timeout(Some(SERVER_PATIENCE)));
        if BufReader::new((&socket).take(MAX_REQUEST)).read_line(&mut line).is_ok() {
            let reply = Reply(Some(socket));
            match serde_json::from_str(&line) {
                Ok(Request::Step(step)) => self.wiring.notify(Notice::Step(step, reply)),
                Ok(request) => reply.send(self.answer(request)),
                Err(error) => reply.send(Err(error.to_string())),
            }
        }
    }

    /// Its name among the [`instances`].
    pub fn instance(&self) -> String {
        let address = self.control.local_addr().ok();
        let name =
            address.as_ref().and_then(|address| address.as_abstract_name()).unwrap_or_default();
        String::from_utf8_lossy(name).replacen(&prefix(), "", 1)
    }

    /// Unless time is real, keeps it still and serves `ctl` until a step comes. Returns false if none does within `patience`.
    pub fn await_step(&mut self, patience: Duration) -> bool {
        if matches!(self.time, TimeSource::Real(_)) {
            return true;
        }
        self.wiring.flush_trace();
        let start = Instant::now();
        while !self.wiring.ports.notices.iter().any(|notice| matches!(notice, Notice::Step(..)))
            && !is_interrupted()
        {
            if start.elapsed() > patience {
                return false;
            } else if is_readable(&self.control, GLANCE) {
                self.serve_control();
            }
        }
        self.lockstep().into_iter().for_each(|lockstep| lockstep.renew_real_limit());
        true
    }

    /// Brings `trace.jsonl` up to date.
    pub fn flush_trace(&mut self) {
        self.wiring.flush_trace();
    }

    fn answer(&mut self, request: Request) -> std::result::Result<Value, String> {
        let count = self.world.rules().len();
        match request {
            Request::Describe => return Ok(json!(self.world.spec())),
            Request::Show => return Ok(state(&mut self.world)),
            Request::AddFault(_) if count >= MAX_FAULTS => {
                return Err(format!("a run takes at most {MAX_FAULTS} faults"));
            }
            Request::AddFault(fault) => {
                Rule::compile(&fault, &self.world.spec().nodes).map_err(|error| error.message)?;
                self.input(Input::AddFault(fault));
                return Ok(json!({ "fault": count + 1 }));
            }
            Request::ClearFault(Some(number)) if !(1..=count).contains(&number) => {
                return Err(format!("there is no fault {number}: there are {count}"));
            }
            Request::ClearFault(Some(number)) => self.input(Input::ClearFault(number - 1)),
            Request::ClearFault(None) => {
                (0..count).for_each(|index| self.input(Input::ClearFault(index)))
            }
            Request::Mark(name) => self.input(Input::Mark(name)),
            Request::Step(_) => unreachable!("the owner takes the steps"),
        }
        Ok(json!({}))
    }
}

/// Each fault with its counts.
pub fn faults(world: &sim::World) -> Vec<Value> {
    let describe = |(index, rule): (usize, &Rule)| {
        json!({
            "fault": index + 1,
            "node": world.spec().nodes[rule.spec.node].name,
            "on": rule.spec.on,
            "do": rule.spec.action.name(),
            "seen": rule.seen,
            "fired": rule.fired,
            "breaks_contract": rule.breaks_contract,
            "cleared": rule.cleared,
        })
    };
    world.rules().iter().enumerate().map(describe).collect()
}

/// All that `ctl show` can show.
pub fn state(world: &mut sim::World) -> Value {
    let nodes: serde_json::Map<_, _> = world
        .spec()
        .ids()
        .map(|node| (world.spec().nodes[node].name.clone(), json!(world.state(node))))
        .collect();
    json!({ "seconds": world.now().0 as f64 / 1e9, "nodes": nodes, "faults": faults(world), "marks": world.marks().collect::<Vec<_>>() })
}
