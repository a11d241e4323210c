//! The LAN queues and their offloads.

use super::Bench;
use firmware::gate::ViolationKind;
use firmware::layout::Layout;
use firmware::net::checksum::Checksum;
use firmware::net::{Checksums, Flow, Frame, Hop, Mac, Packet, Segment};
use intel_lan::abi::admin::{KEEP_TAGS, Vsi};
use intel_lan::abi::queues::{self, TxContext, TxData, packet_type};
use intel_lan::abi::register::{MDET_VALID, QUEUE_REQUESTED, cause};
use intel_x722::abi::admin::{self, Element};
use intel_x722::abi::register::{self, TxQueueContext};
use rnicsim_testkit::intel::nic::{ENTRIES, Received};
use rnicsim_testkit::rig::{noise, server};
use sim::{Input, NodeId};

const TCP_CHECKSUM: usize = 14 + 20 + 16;
/// The descriptor of a TCP packet over IPv4, but for its buffer.
const OFFLOADED: TxData = TxData {
    address: 0,
    r#type: queues::DATA,
    last: false,
    insert_vlan: false,
    transport: queues::TCP,
    mac_length: 7,
    ip_length: 5,
    length: 0,
    vlan: 0,
};

fn packet(payload: &[u8], vlan: Option<u16>) -> Vec<u8> {
    let flow = Flow { local: server(NodeId(5)), remote: server(NodeId(6)) };
    let segment = Segment { payload: payload.to_vec().into(), ..Segment::default() };
    Frame::tcp(Mac([2; 6]), Hop { mac: Mac::BROADCAST, vlan }, flow, segment).to_vec()
}

impl Bench {
    /// Sends `bytes` from buffers of 12 KiB at most, and returns what reaches the port.
    fn send(&mut self, bytes: &[u8], data: TxData, context: Option<TxContext>) -> Vec<Frame> {
        const PIECE: usize = 12 << 10;
        let memory = self.bus.allocate(bytes.len());
        self.bus.poke(memory, bytes);
        if let Some(context) = context {
            let context = TxContext { r#type: queues::CONTEXT, ..context };
            self.nic.post(&mut *self.bus, &context.to_vec()).unwrap();
        }
        for start in (0..bytes.len()).step_by(PIECE) {
            let length = PIECE.min(bytes.len() - start);
            let last = start + length == bytes.len();
            let piece = TxData { address: memory + start as u64, length, last, ..data };
            self.nic.post(&mut *self.bus, &piece.to_vec()).unwrap();
        }
        self.settle();
        std::mem::take(&mut self.lab.machine(NodeId(1)).frames)
    }

    fn receive(&mut self, bytes: Vec<u8>) -> Option<Received> {
        self.lab.handle(Input::Frame { node: NodeId(1), bytes });
        self.settle();
        self.nic.frames.pop_front()
    }
}

#[test]
fn a_checksum_is_finished_from_the_drivers_seed_and_a_tag_is_inserted() {
    let (mut bench, payload) = (Bench::new(), noise(1, 333));
    let mut bytes = packet(&payload, None);
    let seed =
        !Checksum::pseudo(server(NodeId(5)).ip(), server(NodeId(6)).ip(), 6, 20 + 333).finish();
    bytes[TCP_CHECKSUM..][..2].copy_from_slice(&seed.to_be_bytes());
    let sent = bench.send(&bytes, TxData { insert_vlan: true, vlan: 7, ..OFFLOADED }, None);
    assert_eq!(sent.iter().map(Frame::to_vec).collect::<Vec<_>>(), [packet(&payload, Some(7))]);
}

#[test]
fn an_sctp_packet_gets_its_crc() {
    let data = TxData { transport: queues::SCTP, ..OFFLOADED };
    let bytes = [&[0xff; 34][..], &[0; 32]].concat();
    // RFC 3720 appendix B.4.
    assert_eq!(Bench::new().send(&bytes, data, None)[0].to_vec()[42..46], [0xaa, 0x36, 0x91, 0x8a]);
}

#[test]
fn a_large_send_is_cut_into_good_segments() {
    let (mut bench, payload) = (Bench::new(), noise(2, 60_000));
    let context = TxContext { segment: true, mss: 1448, ..TxContext::zero() };
    let sent = bench.send(&packet(&payload, None), OFFLOADED, Some(context));
    let mut stream = Vec::new();
    for frame in &sent {
        let headers = Packet::parse(frame.headers()).unwrap();
        let (_, segment) = headers.segment(frame).unwrap();
        assert!(headers.verify(frame, &segment) && segment.seq as usize == stream.len());
        stream.extend_from_slice(&segment.payload);
    }
    assert!(sent.len() == 42 && stream == payload);
    // GLPRT_BPTCL and GLV_BPTCL
    assert_eq!([bench.read(0x30_0a00), bench.read(0x33_d800)], [42; 2]);
}

#[test]
fn a_frame_that_cannot_be_sent_is_counted_and_is_not_the_drivers_fault() {
    let mut bench = Bench::new();
    let plain = TxData::zero();
    let large = TxContext { segment: true, mss: 1448, ..TxContext::zero() };
    let in_tunnel = TxContext { outer_ip_length: 5, tunnel_length: 127, ..large };
    assert_eq!(bench.send(&[0xff; Frame::MAX_SIZE], plain, None).len(), 1);
    assert!(bench.send(&[0xff; Frame::MAX_SIZE + 1], plain, None).is_empty());
    assert!(bench.send(&[0xff; 40], OFFLOADED, None).is_empty());
    assert!(bench.send(&packet(&[0; 100], None), OFFLOADED, Some(in_tunnel)).is_empty());
    // GLV_TEPC
    assert!(bench.read(0x34_4000) == 3 && bench.is_blameless());
}

#[test]
fn a_bad_descriptor_stops_its_queue_and_is_reported() {
    let last = TxData { last: true, length: 60, ..TxData::zero() };
    for (descriptor, words) in [
        (TxData { r#type: 5, ..last }, "LAN transmit queue 0: no descriptor has the type 5"),
        (TxData { length: 0, ..last }, "`length` is 0"),
    ] {
        let mut bench = Bench::new();
        bench.nic.post(&mut *bench.bus, &descriptor.to_vec()).unwrap();
        bench.settle();
        let (kind, text) = bench.violation();
        assert!(kind == ViolationKind::BadRequest && text.contains(words), "{text}");
        assert!(bench.nic.causes & 1 << cause::MALICIOUS_DRIVER != 0);
        let registers = [register::GL_MDET_TX, register::QTX_ENA].map(|at| bench.read(at));
        assert_eq!(registers, [MDET_VALID, 0]);
    }
}

#[test]
fn a_request_has_256_buffers_and_256_kib_at_most() {
    for (count, length, fits) in
        [(256, 8, true), (257, 8, false), (32, 8208, true), (32, 8209, false)]
    {
        let mut bench = Bench::new();
        let (ring, address) = (bench.bus.allocate(16 * 512), bench.bus.allocate(length));
        let context = TxQueueContext {
            base: ring / queues::UNIT,
            entries: 512,
            writes_head: true,
            head_address: address,
        };
        bench.bus.poke(bench.nic.memory + TxQueueContext::SIZE as u64, &context.to_vec());
        let piece = |index| TxData { address, length, last: index == count, ..TxData::zero() };
        bench.bus.poke(ring, &(1..=count).flat_map(|at| piece(at).to_vec()).collect::<Vec<_>>());
        bench.write(register::QTX_ENA + 4, QUEUE_REQUESTED);
        bench.write(register::QTX_TAIL + 4, count);
        assert_eq!(bench.is_blameless(), fits, "{count} of {length}");
    }
}

#[test]
fn a_bad_tail_or_context_is_reported() {
    for tail in [register::QTX_TAIL, register::QRX_TAIL] {
        let mut bench = Bench::new();
        bench.write(tail, ENTRIES);
        assert_eq!(bench.violation().0, ViolationKind::DoorbellOverrun);
    }
    for second_queue in [register::QTX_ENA + 4, register::QRX_ENA + 4] {
        let mut bench = Bench::new();
        bench.write(second_queue, QUEUE_REQUESTED);
        assert!(bench.violation().1.contains("queue 1: `qlen` is 0"));
        assert_eq!(bench.read(second_queue), 0);
    }
}

#[test]
fn a_jumbo_frame_takes_several_buffers_and_its_checksums_are_judged() {
    let (mut bench, good) = (Bench::new(), packet(&noise(3, 8960), None));
    for (damaged, errors) in
        [(None, [false; 2]), (Some(22), [true, false]), (Some(99), [false, true])]
    {
        let mut sent = good.clone();
        damaged.inspect(|&at| sent[at] ^= 1);
        let Received { bytes, status } = bench.receive(sent.clone()).unwrap();
        assert!(bytes == sent && status.checked && status.packet_type == packet_type::TCP4);
        assert_eq!([status.ip_error, status.transport_error], errors);
    }
    assert!(!bench.receive(vec![0xff; 60]).unwrap().status.checked);
    // With its FCS, this is one byte more than the queue's context allows.
    assert!(bench.receive(vec![0xff; 9725]).is_none() && bench.receive(vec![0xff; 9724]).is_some());
}

#[test]
fn a_tag_goes_into_the_descriptor_unless_the_driver_keeps_tags() {
    let mut bench = Bench::new();
    let [plain, tagged] = [None, Some(0x2007)].map(|vlan| packet(&[1; 100], vlan));
    let Received { bytes, status } = bench.receive(tagged.clone()).unwrap();
    assert_eq!((bytes, status.has_vlan, status.vlan), (plain, true, 0x2007));

    let mut vsi = Vsi { has_vlan_section: true, vlan_stripping: KEEP_TAGS }.to_vec();
    let element = Element { seid: admin::VSI_SEID };
    bench.nic.command(&mut *bench.bus, admin::UPDATE_VSI, element, &mut vsi).unwrap();
    let Received { bytes, status } = bench.receive(tagged.clone()).unwrap();
    assert_eq!((bytes, status.has_vlan), (tagged, false));
}

#[test]
fn at_most_512_frames_wait_for_buffers() {
    let mut bench = Bench::new();
    for _ in 0..600 {
        bench.lab.handle(Input::Frame { node: NodeId(1), bytes: vec![0xff; 60] });
        while bench.lab.advance(bench.lab.now() + crate::SECOND) {}
    }
    bench.settle();
    let kept = 512 + ENTRIES - 1;
    // GLV_RDPC
    assert_eq!((bench.nic.frames.len() as u32, bench.read(0x31_0000)), (kept, 600 - kept));
}

#[test]
fn a_large_send_in_a_tunnel_gets_both_sets_of_headers_and_a_udp_checksum_only_if_it_has_one() {
    const UDP_CHECKSUM: usize = 14 + 20 + 6;
    /// UDP's header and VXLAN's.
    const TUNNEL: usize = 16;
    for has_checksum in [false, true] {
        let (mut bench, payload) = (Bench::new(), noise(1, 5000));
        let inner = packet(&payload, None);
        let mut bytes = [&inner[..14 + 20], &[0; TUNNEL], &inner].concat();
        (bytes[14 + 9], bytes[UDP_CHECKSUM]) = (17, has_checksum.into());
        let large = TxContext { segment: true, mss: 1000, ..TxContext::zero() };
        let context = TxContext { outer_ip_length: 5, tunnel_length: (TUNNEL + 14) / 2, ..large };
        let mut stream = Vec::new();
        for frame in bench.send(&bytes, OFFLOADED, Some(context)).iter().map(Frame::to_vec) {
            let outer = Checksums::of(&frame).map(|sums| sums.ip_error || sums.transport_error);
            assert_eq!(outer, has_checksum.then_some(false));
            let inner = Frame::from(Frame::split_ip(&frame).unwrap().2[TUNNEL..].to_vec());
            let headers = Packet::parse(inner.headers()).unwrap();
            let segment = headers.segment(&inner).unwrap().1;
            assert!(headers.verify(&inner, &segment) && segment.payload.len() == 1000);
            stream.extend_from_slice(&segment.payload);
        }
        assert!(stream == payload);
    }
}
