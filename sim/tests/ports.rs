//! A card with two ports, made from the interface alone.

use card::{
    Bar, Card, Engine, Env, Frame, Function, Interrupt, Linux, Mac, Model, Port, PortId, Settings,
    Time, Transport,
};
use pci::Space;
use rnicsim_sim::{Input, NodeId, NodeKind, NodeSpec, Output, Outside, Spec, World};

/// A write of `[from, to]` sends a frame from one port to another, or to all if there is no such port.
/// A read gives how many frames each port has received.
struct TwoPorts {
    engine: Engine,
    macs: [Mac; 2],
    received: [u8; 2],
}

impl Card for TwoPorts {
    fn read(&mut self, _: u8, _: u64, into: &mut [u8]) {
        into.copy_from_slice(&self.received);
    }

    fn write(&mut self, _: u8, _: u64, bytes: &[u8], env: &mut Env) {
        let to = self.macs.get(usize::from(bytes[1])).map_or([0xff; 6], |mac| mac.0);
        let from = self.macs[usize::from(bytes[0])].0;
        let mut frame = Frame::from([&to[..], &from, &[0x88, 0xb5], &[0; 46]].concat());
        frame.port = PortId(bytes[0]);
        env.send(frame);
    }

    fn receive(&mut self, frame: &Frame, _: &mut Env) {
        self.received[usize::from(frame.port.0)] += 1;
    }

    fn poll(&mut self, _: &mut Env) {}

    fn next_interrupt(&mut self) -> Option<Interrupt> {
        None
    }

    fn transport(&mut self) -> &mut dyn Transport {
        &mut self.engine
    }
}

fn build(settings: &Settings) -> Box<dyn Card> {
    let macs = [PortId(0), PortId(1)].map(|port| settings.mac(port));
    Box::new(TwoPorts { engine: settings.engine(), macs, received: [0; 2] })
}

static FUNCTION: Function =
    Function::new(0x1b36, 0x10f0, &[Bar { index: 0, size: 4096, wide: false }]);
static MODEL: Model = Model::new("two-ports", "", &FUNCTION, Vec::new, Linux::new(&[], ""), build)
    .ports(&[Port { netdev: "eth0", ethdev: "eth0" }, Port { netdev: "eth1", ethdev: "eth1" }]);

struct LastRead(Vec<u8>);

impl Outside for LastRead {
    fn dma_read(&mut self, _: NodeId, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn dma_write(&mut self, _: NodeId, _: u64, _: &[u8]) -> bool {
        false
    }

    fn output(&mut self, _: Time, output: Output) {
        if let Output::Read(bytes) = output {
            self.0 = bytes.into();
        }
    }
}

fn received_after(from: u8, to: u8) -> Vec<u8> {
    let spec = Spec::new(vec![NodeSpec::new("card", NodeKind::Card(&MODEL))]);
    let (mut world, mut outside) = (World::new(spec).unwrap(), LastRead(Vec::new()));
    let node = NodeId(0);
    // Memory space and bus mastering, in the command register.
    world.handle(
        Input::Write { node, space: Space::Config, offset: 4, bytes: vec![6, 0] },
        &mut outside,
    );
    let space = Space::Bar(0);
    world.handle(Input::Write { node, space, offset: 0, bytes: vec![from, to] }, &mut outside);
    while let Some(time) = world.deadline() {
        world.handle(Input::Advance(time), &mut outside);
    }
    world.handle(Input::Read { node, space, offset: 0, len: 2 }, &mut outside);
    outside.0
}

#[test]
fn each_port_has_its_own_address_and_its_own_place_on_the_switch() {
    assert_eq!(received_after(0, 1), [0, 1]);
    assert_eq!(received_after(1, 0), [1, 0]);
    assert_eq!(received_after(1, 1), [0, 1], "a frame to its own address comes back");
    assert_eq!(received_after(1, 9), [1, 0], "a broadcast does not");
}
