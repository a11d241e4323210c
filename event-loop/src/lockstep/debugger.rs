//! Serves gdb for a guest in lock-step.
//!
//! QEMU's own server stops the machine, which changes where its processors take over from each
//! other. Here the plugin only waits in front of an instruction, and QEMU never knows.

use super::link::{self, GLANCE, Link};
use super::target::Target;
use crate::poller::{is_interrupted, is_readable};
use crate::socket::DeviceSocket;
use gdbstub::common::Signal;
use gdbstub::stub::state_machine::GdbStubStateMachine as State;
use gdbstub::stub::{GdbStub, SingleThreadStopReason as Reason};
use plugin::protocol::{Attention, DebugCommand};
use sim::NodeId;
use std::cell::Cell;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

type Stub = State<'static, Target, UnixStream>;

/// Holds the node of a guest that is to stop at its kernel's next instruction.
pub type StopRequest = Rc<Cell<Option<NodeId>>>;

/// Waits for gdb when a guest first stops, and serves it for that guest.
pub struct Debugger {
    socket: DeviceSocket,
    request: StopRequest,
    announce: Box<dyn Fn(NodeId)>,
    client: Option<Client>,
}

struct Client {
    node: NodeId,
    target: Target,
    /// `None` once gdb has gone.
    stub: Option<Stub>,
}

impl Debugger {
    /// `announce` gets the node when it is time to connect to `socket`.
    pub fn new(
        socket: DeviceSocket,
        request: StopRequest,
        announce: Box<dyn Fn(NodeId)>,
    ) -> Debugger {
        Debugger { socket, request, announce, client: None }
    }

    /// What a guest's next grant is to say.
    pub(super) fn attention(&mut self, node: NodeId) -> Attention {
        if let Some(client) = &mut self.client
            && client.wants_to_stop()
        {
            self.request.set(Some(client.node));
        }
        if self.request.get() == Some(node) { Attention::Stop } else { Attention::Watch }
    }

    /// Returns when the guest, which has stopped at `address`, runs again.
    pub(super) fn serve(
        &mut self,
        node: NodeId,
        link: &Rc<Link>,
        address: u64,
        at_breakpoint: bool,
    ) {
        let reason = match self.request.take() {
            _ if at_breakpoint => Reason::SwBreak(()),
            Some(_) => Reason::Signal(Signal::SIGINT),
            None => Reason::DoneStep,
        };
        let mut client = self.client.take().unwrap_or_else(|| {
            (self.announce)(node);
            let mut target = Target::new(link.clone());
            Client { node, stub: self.accept(&mut target), target }
        });
        client.target.address = address;
        client.report(reason);
        while let Some(State::Idle(_)) = client.stub {
            client.take_byte();
        }
        if client.stub.is_none() {
            client.target.release();
        }
        link.send(DebugCommand::Resume { step: client.target.steps }.encode());
        self.client = Some(client);
    }

    fn accept(&self, target: &mut Target) -> Option<Stub> {
        while !is_readable(&self.socket.listener, GLANCE) {
            if is_interrupted() {
                return None;
            }
        }
        let socket = self.socket.accept()?;
        socket.set_read_timeout(Some(GLANCE)).ok()?;
        GdbStub::new(socket).run_state_machine(target).ok()
    }
}

impl Client {
    /// Tells gdb why the guest has stopped, if gdb is waiting for that.
    fn report(&mut self, reason: Reason<u64>) {
        self.stub = match self.stub.take() {
            Some(State::Running(stub)) => stub.report_stop(&mut self.target, reason).ok(),
            other => other,
        };
    }

    /// Whether gdb has interrupted the running guest.
    fn wants_to_stop(&mut self) -> bool {
        let Some(State::Running(stub)) = &mut self.stub else { return false };
        is_readable(stub.borrow_conn(), Duration::ZERO) && self.take_byte()
    }

    /// Waits for a byte from gdb, and acts on it. Returns whether it was an interrupt.
    fn take_byte(&mut self) -> bool {
        let target = &mut self.target;
        let next = match self.stub.take() {
            Some(State::Idle(mut stub)) => link::read(stub.borrow_conn(), is_interrupted)
                .map(|[byte]| stub.incoming_data(target, byte)),
            Some(State::Running(mut stub)) => link::read(stub.borrow_conn(), is_interrupted)
                .map(|[byte]| stub.incoming_data(target, byte)),
            _ => None,
        };
        match next {
            Some(Ok(State::CtrlCInterrupt(stub))) => {
                self.stub = stub.interrupt_handled(target, None::<Reason<u64>>).ok();
                return true;
            }
            Some(Ok(State::Disconnected(_))) | None => {}
            Some(Ok(stub)) => self.stub = Some(stub),
            Some(Err(error)) => log::warn!("gdb is cut off: {error}"),
        }
        false
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.report(Reason::Exited(0));
    }
}
