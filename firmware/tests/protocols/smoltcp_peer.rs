//! Our TCP and our frames against smoltcp's, over a cable that loses, repeats and reorders.

use crate::noise;
use rand_core::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rnicsim_firmware::bytes::Bytes;
use rnicsim_firmware::iwarp::tcp::{State, Tcp, TcpOptions};
use rnicsim_firmware::net::{Flow, Frame, Hop, Mac, Packet};
use rnicsim_firmware::time::Time;
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{self, Device, DeviceCapabilities, Medium};
use smoltcp::socket::tcp;
use smoltcp::time::Instant;
use smoltcp::wire::{IpAddress, IpCidr};
use std::collections::{BTreeMap, VecDeque};

const LEN: usize = 150_000;

/// Carries IP packets, so that smoltcp needs no ARP.
#[derive(Default)]
struct Port {
    arriving: VecDeque<Vec<u8>>,
    sent: Vec<Vec<u8>>,
}

struct Rx(Vec<u8>);
struct Tx<'a>(&'a mut Vec<Vec<u8>>);

impl phy::RxToken for Rx {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(&self.0)
    }
}

impl phy::TxToken for Tx<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        fill(self.0.push_mut(vec![0; len]))
    }
}

impl Device for Port {
    type RxToken<'a> = Rx;
    type TxToken<'a> = Tx<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Rx, Tx<'_>)> {
        Some((Rx(self.arriving.pop_front()?), Tx(&mut self.sent)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Tx<'_>> {
        Some(Tx(&mut self.sent))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, 1500);
        capabilities
    }
}

const ETHERNET: [u8; 14] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x08, 0x00];

/// Both sides send `LEN` bytes and close. Returns how often ours retransmitted.
fn exchange(seed: u64, percent: u32) -> u64 {
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    let flow = Flow { local: ([192, 0, 2, 1], 1000).into(), remote: ([192, 0, 2, 2], 2000).into() };
    let (mut port, mut sockets) = (Port::default(), SocketSet::new(vec![]));
    let mut config = Config::new(smoltcp::wire::HardwareAddress::Ip);
    config.random_seed = seed;
    let mut interface = Interface::new(config, &mut port, Instant::ZERO);
    interface
        .update_ip_addrs(|all| all.push(IpCidr::new(IpAddress::v4(192, 0, 2, 2), 24)).unwrap());
    let buffer = || tcp::SocketBuffer::new(vec![0; [4000, 200_000][seed as usize / 2 % 2]]);
    let mut socket = tcp::Socket::new(buffer(), buffer());
    // Our numbers wrap in mid-transfer.
    let options =
        TcpOptions { iss: u32::MAX - 70_000, mss: 1460, window: 1 << 17, scale: Some(2), tos: 0 };
    let mut ours = seed.is_multiple_of(2).then(|| Tcp::connect(options));
    match ours {
        Some(_) => socket.listen(2000).unwrap(),
        None => {
            socket.connect(interface.context(), (IpAddress::v4(192, 0, 2, 1), 1000), 2000).unwrap()
        }
    }
    let handle = sockets.add(socket);
    let (up, down) = (noise(seed, LEN), noise(!seed, LEN));
    let (mut unsent_up, mut unsent_down) = (&up[..], &down[..]);
    let (mut got_up, mut got_down) = (Vec::new(), Vec::<u8>::new());
    let (mut cable, mut serial) = (BTreeMap::<(u64, u32), (bool, Vec<u8>)>::new(), 0);

    for millisecond in 0..2_000_000 {
        let now = Time(millisecond * 1_000_000);
        let mut leaving = Vec::new();
        while let Some(due) = cable.first_entry().filter(|due| due.key().0 <= millisecond) {
            let (to_us, bytes) = due.remove();
            if !to_us {
                port.arriving.push_back(bytes);
                continue;
            }
            let frame = Frame::from([&ETHERNET[..], &bytes].concat());
            let packet = Packet::parse(frame.headers()).unwrap();
            let (seen, segment) = packet.segment(&frame).unwrap();
            assert!(seen == flow && packet.verify(&frame, &segment));
            let tcp = ours.get_or_insert_with(|| Tcp::accept(options, &segment));
            tcp.handle_segment(segment, now);
            leaving.extend(tcp.poll_urgent_ack());
        }
        let socket = sockets.get_mut::<tcp::Socket>(handle);
        while socket.can_recv() {
            socket.recv(|bytes| (bytes.len(), got_up.extend_from_slice(bytes))).unwrap();
        }
        if socket.may_send() {
            unsent_down = &unsent_down[socket.send_slice(unsent_down).unwrap()..];
            if unsent_down.is_empty() {
                socket.close();
            }
        }
        if let Some(tcp) = &mut ours {
            tcp.handle_timeout(now, None);
            got_down.extend(
                std::iter::from_fn(|| tcp.read(usize::MAX)).flat_map(|piece| piece.to_vec()),
            );
            while tcp.state() == State::Established && tcp.has_room() && !unsent_up.is_empty() {
                let len = unsent_up.len().min(1 + random.next_u32() as usize % 3000);
                tcp.write(Bytes::copy_from_slice(unsent_up.split_off(..len).unwrap()));
            }
            if unsent_up.is_empty() {
                tcp.close();
            }
            leaving.extend(std::iter::from_fn(|| tcp.poll_segment(now)));
            if tcp.is_at_end() && tcp.is_fin_acked() {
                assert!(got_up == up && got_down == down, "seed {seed}: the bytes differ");
                return tcp.retransmissions();
            }
            assert!(!matches!(tcp.state(), State::Failed(_)), "seed {seed}: {tcp:?}");
        }
        interface.poll(Instant::from_millis(millisecond as i64), &mut port, &mut sockets);
        let from_us = leaving.into_iter().map(|segment| {
            let frame = Frame::tcp(Mac::default(), Hop::default(), flow, segment);
            (false, frame.to_vec().split_off(ETHERNET.len()))
        });
        for packet in from_us.chain(port.sent.drain(..).map(|bytes| (true, bytes))) {
            let mut unlucky = || random.next_u32() % 100 < percent;
            let copies = if unlucky() { 0 } else { 1 + u64::from(unlucky()) };
            for copy in 0..copies {
                serial += 1;
                let late = if unlucky() { 3 } else { 0 };
                cable.insert((millisecond + 1 + copy + late, serial), packet.clone());
            }
        }
    }
    let theirs = sockets.get::<tcp::Socket>(handle).state();
    let next = interface.poll_at(Instant::ZERO, &sockets);
    panic!("seed {seed}: stuck, with smoltcp in {theirs} until {next:?}: {ours:?}");
}

#[test]
fn nothing_is_retransmitted_on_a_good_cable() {
    assert_eq!((0..4).map(|seed| exchange(seed, 0)).sum::<u64>(), 0);
}

#[test]
fn data_arrives_intact_both_ways_on_a_bad_cable() {
    for percent in [2, 10] {
        assert!((0..24).map(|seed| exchange(seed, percent)).sum::<u64>() > 0);
    }
}
