//! The AMSO1100 behind a real vfio-user socket, with its memory in a file and its INTx on an eventfd.

use firmware::time::Time;
use pci::vfio_user::{Closed, Request, Server};
use rnicsim_testkit::bus::PATIENCE;
use rnicsim_testkit::host::{Card, Host, read, send, write};
use rnicsim_testkit::rig::{self, PORT, address, noise, server};
use rnicsim_testkit::socket::Socket;
use rnicsim_testkit::verbs::{Event, Status};
use rustix::event::{PollFd, PollFlags, Timespec};
use sim::{Input, NodeId, Output, Outside, World};
use std::os::unix::net::UnixStream;
use std::time::Instant;

struct Guest(Server);

impl Outside for Guest {
    fn dma_read(&mut self, _: NodeId, address: u64, into: &mut [u8]) -> bool {
        self.0.dma.read(address, into).is_some()
    }

    fn dma_write(&mut self, _: NodeId, address: u64, bytes: &[u8]) -> bool {
        self.0.dma.write(address, bytes).is_some()
    }

    fn output(&mut self, _: Time, output: Output) {
        match output {
            Output::Read(bytes) => self.0.complete(bytes).unwrap(),
            Output::Interrupt { interrupt, .. } => self.0.signal(interrupt),
            _ => {}
        }
    }
}

/// Serves one card in real time until its client goes, and returns the violations.
fn serve(socket: UnixStream) -> Vec<sim::Violation> {
    let (mut world, start) =
        (World::new(rig::spec(&[Card::Amso1100], &[])).unwrap(), Instant::now());
    let mut guest =
        Guest(Server::new(socket, world.spec().nodes[0].model().unwrap().function).unwrap());
    loop {
        let span = world.deadline().map_or(PATIENCE, |due| due.since(Time::ZERO + start.elapsed()));
        let _ = rustix::event::poll(
            &mut [PollFd::new(&guest.0, PollFlags::IN)],
            Some(&Timespec::try_from(span).unwrap()),
        );
        world.handle(Input::Advance(Time::ZERO + start.elapsed()), &mut guest);
        if let Err(closed) = guest.0.fill() {
            assert_eq!(closed, Closed::ByClient);
            return world.violations().to_vec();
        }
        while let Some(request) = guest.0.next_request().unwrap() {
            let input = match request {
                Request::Read { space, offset, len } => {
                    Input::Read { node: NodeId(0), space, offset, len }
                }
                Request::Write { space, offset, bytes } => {
                    Input::Write { node: NodeId(0), space, offset, bytes }
                }
                Request::Reset => Input::Reset { node: NodeId(0) },
            };
            world.handle(input, &mut guest);
            guest.0.complete(&[]).unwrap();
        }
    }
}

fn await_events(host: &mut Host, count: usize) {
    let end = host.driver.bus().now() + PATIENCE;
    while host.poll() || host.events.len() < count {
        assert!(
            host.events.len() >= count || host.driver.bus().wait(end),
            "only {:?}",
            host.events
        );
    }
}

fn session(mut host: Host) -> Host {
    let (data, [ours, theirs]) = (noise(1, 300_000), [(); 2].map(|()| host.qp(4)));
    let source = host.region_of(&data);
    let [target, echo, inbox] = [(); 3].map(|()| host.region(source.len));
    host.listen(PORT);
    host.receive(theirs, 3, inbox);
    host.driver.connect(ours, server(NodeId(0)), b"hello").unwrap();
    await_events(&mut host, 1);
    let Some(Event::Request(request, hello)) = host.events.pop() else { panic!() };
    host.driver.accept(request, theirs, &hello).unwrap();
    await_events(&mut host, 1);
    assert_eq!(host.events.pop(), Some(Event::Connected(ours, Ok(b"hello".to_vec()))));

    (0..)
        .zip([write(source, target), read(echo, target), send(source)])
        .for_each(|(id, work)| host.post(ours, id, work));
    await_events(&mut host, 4);
    assert!(host.statuses().iter().all(|done| done.1 == Status::Done));
    assert!(host.bytes(echo) == data && host.bytes(inbox) == data);

    host.driver.disconnect(ours).unwrap();
    await_events(&mut host, 2);
    assert!([ours, theirs].iter().all(|&qp| host.events.contains(&Event::Closed(qp))));
    host.unload();
    host
}

#[test]
fn it_is_loaded_moves_data_and_is_unloaded_twice_over() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let card = std::thread::spawn(move || serve(theirs));
    let mut bus: Box<dyn rnicsim_testkit::bus::Bus> = Box::new(Socket::new(ours));
    for _ in 0..2 {
        let host = session(Host::load(Card::Amso1100, bus, address(NodeId(0)), 1500, 15));
        let driver: Box<dyn std::any::Any> = host.driver;
        bus = driver.downcast::<rnicsim_testkit::amso1100::Amso1100>().unwrap().bus;
    }
    drop(bus);
    let violations = card.join().unwrap();
    assert!(violations.is_empty(), "{violations:?}");
}
