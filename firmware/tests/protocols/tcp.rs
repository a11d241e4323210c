//! Two of our TCPs, with each segment in the test's hands.

use crate::noise;
use rand_core::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rnicsim_firmware::bytes::Bytes;
use rnicsim_firmware::iwarp::tcp::{State, Tcp, TcpError, TcpOptions};
use rnicsim_firmware::net::Segment;
use rnicsim_firmware::net::flag::{ACK, RST, SYN};
use rnicsim_firmware::time::Time;
use std::time::Duration;

const OPTIONS: TcpOptions =
    TcpOptions { iss: 1000, mss: 1000, window: 60_000, scale: None, tos: 0 };
const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

struct Ends {
    a: Tcp,
    b: Tcp,
    now: Time,
}

fn drain(tcp: &mut Tcp, now: Time) -> Vec<Segment> {
    std::iter::from_fn(|| tcp.poll_segment(now)).collect()
}

fn read_all(tcp: &mut Tcp) -> Vec<u8> {
    std::iter::from_fn(|| tcp.read(usize::MAX)).flat_map(|piece| piece.to_vec()).collect()
}

/// Delivers `segments`, and returns the answers.
fn deliver(to: &mut Tcp, segments: impl IntoIterator<Item = Segment>, now: Time) -> Vec<Segment> {
    let mut answers = Vec::new();
    for segment in segments {
        to.handle_segment(segment, now);
        answers.extend(to.poll_urgent_ack());
    }
    answers.extend(drain(to, now));
    answers
}

impl Ends {
    fn new(a: TcpOptions, b: TcpOptions) -> Ends {
        let mut a = Tcp::connect(a);
        let b = Tcp::accept(b, &a.poll_segment(Time::ZERO).unwrap());
        let mut ends = Ends { a, b, now: Time::ZERO };
        ends.settle(|_| true);
        assert_eq!((ends.a.state(), ends.b.state()), (State::Established, State::Established));
        ends
    }

    /// Passes segments until there are none, with no time going by.
    fn settle(&mut self, mut passes: impl FnMut(&Segment) -> bool) {
        let (mut up, mut down) = (drain(&mut self.a, self.now), drain(&mut self.b, self.now));
        while up.len() + down.len() > 0 {
            down.extend(deliver(&mut self.b, up.drain(..).filter(&mut passes), self.now));
            up = deliver(&mut self.a, down.drain(..).filter(&mut passes), self.now);
        }
    }

    fn next_timeout(&mut self) {
        self.now = Time::earliest(self.a.deadline(PATIENCE), self.b.deadline(PATIENCE)).unwrap();
        self.a.handle_timeout(self.now, PATIENCE);
        self.b.handle_timeout(self.now, PATIENCE);
    }
}

/// When `tcp` sends, in milliseconds, if nobody answers.
fn attempts(tcp: &mut Tcp, most: usize) -> Vec<u64> {
    let (mut now, mut times) = (Time::ZERO, Vec::new());
    while times.len() < most {
        times.extend(drain(tcp, now).iter().map(|_| now.0 / 1_000_000));
        let Some(next) = tcp.deadline(PATIENCE) else { break };
        now = next;
        tcp.handle_timeout(now, PATIENCE);
    }
    times
}

#[test]
fn a_syn_backs_off_from_one_second_to_eight() {
    assert_eq!(attempts(&mut Tcp::connect(OPTIONS), 6), [0, 1000, 3000, 7000, 15_000, 23_000]);
}

#[test]
fn data_backs_off_until_patience_ends() {
    let mut ends = Ends::new(OPTIONS, OPTIONS);
    ends.a.write(Bytes::copy_from_slice(b"hello"));
    let times = [0, 50, 150, 350, 750, 1550, 3150, 6350, 12_750, 20_750, 28_750];
    assert_eq!(attempts(&mut ends.a, 100), times);
    assert_eq!(ends.a.state(), State::Failed(TcpError::TimedOut));
}

impl Ends {
    /// Sends all that `a` has, and answers it after `round_trip`. Returns how many segments that took.
    fn flight(&mut self, round_trip: Duration) -> usize {
        let answered = self.now + round_trip;
        let mut segments = drain(&mut self.a, self.now);
        while let Some(due) = self.a.deadline(PATIENCE)
            && due <= answered
        {
            self.a.handle_timeout(due, PATIENCE);
            segments.extend(drain(&mut self.a, due));
        }
        let count = segments.len();
        self.now = answered;
        for answer in deliver(&mut self.b, segments, answered) {
            self.a.handle_segment(answer, answered);
        }
        count
    }

    /// How often each of 200 records is sent, one after the other.
    fn copies(&mut self, round_trip: Duration) -> Vec<usize> {
        let mut copies = Vec::new();
        for _ in 0..200 {
            self.a.write(Bytes::copy_from_slice(b"ping"));
            copies.push(self.flight(round_trip));
            // The window's update must not end the back-off either.
            read_all(&mut self.b);
            self.b.write(Bytes::copy_from_slice(b"pong"));
            self.settle(|_| true);
        }
        copies
    }
}

#[test]
fn on_a_link_that_turns_slow_only_the_first_records_are_sent_again() {
    for (millis, first) in [(80, [2, 1]), (2000, [6, 2])] {
        let copies = Ends::new(OPTIONS, OPTIONS).copies(Duration::from_millis(millis));
        assert_eq!(copies[..2], first);
        assert_eq!(copies[2..], [1; 198], "{millis} ms");
    }
}

#[test]
fn behind_a_handshake_of_two_seconds_nothing_is_sent_again() {
    let round_trip = Duration::from_secs(2);
    let b = Tcp::accept(OPTIONS, &Tcp::connect(OPTIONS).poll_segment(Time::ZERO).unwrap());
    let mut ends = Ends { a: Tcp::connect(OPTIONS), b, now: Time::ZERO };
    assert_eq!(ends.flight(round_trip), 2);
    assert_eq!(ends.copies(round_trip), [1; 200]);
}

#[test]
fn holes_are_filled_without_a_time_out() {
    for holes in [&[1][..], &[0, 2, 3], &[5, 30]] {
        let (mut ends, data) = (Ends::new(OPTIONS, OPTIONS), noise(1, 50_000));
        let mut lost: Vec<u32> = holes.iter().map(|hole| 1001 + hole * 1000).collect();
        ends.a.write(data.clone().into());
        ends.settle(|s| {
            s.payload.is_empty() || lost.extract_if(.., |seq| *seq == s.seq).count() == 0
        });
        assert!(read_all(&mut ends.b) == data, "{holes:?}");
        assert_eq!(ends.a.retransmissions(), holes.len() as u64);
    }
}

#[test]
fn the_window_is_scaled_only_if_both_sides_offer_it() {
    let wide = TcpOptions { window: 200_000, scale: Some(2), ..OPTIONS };
    for (other, expected) in [(wide, 200_000), (OPTIONS, 65_000)] {
        let (mut ends, mut widest) = (Ends::new(other, wide), 0);
        for _ in 0..10 {
            ends.a.write(vec![7; 250_000].into());
            let flight = drain(&mut ends.a, ends.now);
            widest = widest.max(flight.iter().map(|segment| segment.payload.len()).sum());
            let mut acks = deliver(&mut ends.b, flight, ends.now);
            read_all(&mut ends.b);
            acks.extend(drain(&mut ends.b, ends.now));
            acks.into_iter().for_each(|ack| ends.a.handle_segment(ack, ends.now));
        }
        assert_eq!(widest, expected);
    }
}

#[test]
fn the_smaller_mss_holds_and_a_tiny_one_is_raised() {
    for (theirs, agreed) in [(Some(700), 700), (Some(9000), 1000), (None, 536), (Some(1), 128)] {
        let syn = Segment { flags: SYN, mss: theirs, ..Segment::default() };
        assert_eq!(Tcp::accept(OPTIONS, &syn).mss(), agreed);
    }
}

#[test]
fn a_shut_window_is_probed_for_ever_and_a_lost_opening_is_found() {
    let mut ends = Ends::new(OPTIONS, TcpOptions { window: 4000, ..OPTIONS });
    let data = noise(2, 8000);
    ends.a.write(data.clone().into());
    while ends.now < Time::ZERO + Duration::from_secs(300) {
        ends.settle(|_| true);
        ends.next_timeout();
    }
    ends.settle(|_| true);
    assert_eq!((ends.a.state(), ends.a.acked()), (State::Established, 4000));
    let first = read_all(&mut ends.b);
    assert_eq!(drain(&mut ends.b, ends.now)[0].window, 4000);
    ends.next_timeout();
    ends.settle(|_| true);
    assert!([first, read_all(&mut ends.b)].concat() == data);
}

#[test]
fn a_peer_that_dies_behind_a_shut_window_times_out() {
    let mut ends = Ends::new(OPTIONS, TcpOptions { window: 4000, ..OPTIONS });
    ends.a.write(vec![1; 8000].into());
    ends.settle(|_| true);
    assert!(attempts(&mut ends.a, 100).len() < 100);
    assert_eq!(ends.a.state(), State::Failed(TcpError::TimedOut));
}

#[test]
fn one_direction_goes_on_after_the_other_has_closed() {
    let mut ends = Ends::new(OPTIONS, OPTIONS);
    ends.a.write(Bytes::copy_from_slice(b"last"));
    ends.a.close();
    ends.settle(|_| true);
    assert!(ends.a.is_fin_acked() && !ends.b.is_at_end());
    assert!(read_all(&mut ends.b) == b"last" && ends.b.is_at_end());
    ends.b.write(Bytes::copy_from_slice(b"more"));
    ends.settle(|_| true);
    assert!(read_all(&mut ends.a) == b"more" && !ends.a.is_at_end());
    ends.b.close();
    ends.settle(|_| true);
    assert!(ends.a.is_at_end() && ends.b.is_fin_acked());
    assert_eq!((ends.a.deadline(PATIENCE), ends.b.deadline(PATIENCE)), (None, None));
}

#[test]
fn both_sides_may_open_at_once() {
    let (a, b) = (Tcp::connect(OPTIONS), Tcp::connect(TcpOptions { iss: 9, ..OPTIONS }));
    let mut ends = Ends { a, b, now: Time::ZERO };
    ends.a.write(Bytes::copy_from_slice(b"hello"));
    ends.settle(|_| true);
    assert_eq!(read_all(&mut ends.b), b"hello");
}

#[test]
fn a_reset_counts_only_inside_the_window() {
    let mut ends = Ends::new(OPTIONS, OPTIONS);
    let reset = ends.a.reset_segment().unwrap();
    for seq in [reset.seq - 1, reset.seq + 70_000, reset.seq ^ 1 << 31] {
        assert_eq!(deliver(&mut ends.b, [Segment { seq, ..reset.clone() }], ends.now), []);
        assert_eq!(ends.b.state(), State::Established);
    }
    assert_eq!(deliver(&mut ends.b, [reset], ends.now), []);
    assert_eq!(ends.b.state(), State::Failed(TcpError::Reset));
}

#[test]
fn a_refusal_must_acknowledge_the_syn() {
    let mut tcp = Tcp::connect(OPTIONS);
    let refusal = tcp.poll_segment(Time::ZERO).unwrap().refusal().unwrap();
    assert_eq!((refusal.flags, refusal.ack, refusal.refusal()), (RST | ACK, 1001, None));
    tcp.handle_segment(Segment { ack: 1002, ..refusal.clone() }, Time::ZERO);
    assert_eq!(tcp.state(), State::SynSent);
    tcp.handle_segment(refusal, Time::ZERO);
    assert_eq!(tcp.state(), State::Failed(TcpError::Refused));
}

#[test]
fn a_new_syn_clears_away_the_half_open_connection_of_a_restarted_peer() {
    let mut ends = Ends::new(OPTIONS, OPTIONS);
    ends.a = Tcp::connect(TcpOptions { iss: 5_000_000, ..OPTIONS });
    ends.settle(|_| true);
    assert_eq!((ends.a.state(), ends.b.state()), (State::SynSent, State::Failed(TcpError::Reset)));
}

#[test]
fn what_acknowledges_unsent_bytes_is_dropped() {
    let mut ends = Ends::new(OPTIONS, OPTIONS);
    let payload = Bytes::copy_from_slice(b"x");
    let segment = Segment { seq: 1001, ack: 1002, flags: ACK, payload, ..Segment::default() };
    assert_eq!(deliver(&mut ends.b, [segment], ends.now)[0].ack, 1001);
    assert_eq!(read_all(&mut ends.b), b"");
}

#[test]
fn records_keep_their_segments_through_loss_and_the_wrap_of_the_numbers() {
    for seed in 0..50 {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let iss = u32::MAX - random.next_u32() % 20_000;
        let mut ends = Ends::new(TcpOptions { iss, ..OPTIONS }, OPTIONS);
        let (mut records, mut data) = (Vec::new(), Vec::new());
        for _ in 0..80 {
            let record = noise(random.next_u64(), 1 + random.next_u32() as usize % 1000);
            records.push((iss.wrapping_add(1 + data.len() as u32), record.len()));
            data.extend(&record);
            ends.a.write(record.into());
        }
        ends.a.close();
        loop {
            ends.settle(|segment| {
                let place = (segment.seq, segment.payload.len());
                assert!(place.1 == 0 || records.contains(&place), "seed {seed}: {place:?}");
                random.next_u32() % 6 != 0
            });
            if ends.a.is_fin_acked() {
                break;
            }
            ends.next_timeout();
        }
        assert!(ends.a.retransmissions() > 0 && read_all(&mut ends.b) == data, "seed {seed}");
    }
}

#[test]
fn a_flood_of_one_byte_segments_in_any_order_is_put_together() {
    let (mut ends, data) = (Ends::new(OPTIONS, OPTIONS), noise(3, 5000));
    let byte = |at: usize| Segment {
        seq: 1001 + at as u32,
        ack: 1001,
        flags: ACK,
        payload: vec![data[at]].into(),
        ..Segment::default()
    };
    let acks = deliver(&mut ends.b, (0..5000).rev().map(byte), ends.now);
    assert_eq!(
        acks.last().unwrap().ack,
        1002,
        "only 1,024 early pieces are kept, the first to come"
    );
    deliver(&mut ends.b, (0..5000).map(byte), ends.now);
    assert!(read_all(&mut ends.b) == data);
}
