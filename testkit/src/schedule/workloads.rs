//! What the users do: a burst of mixed requests between two cards, or `rping` with a built-in peer.

use super::Dice;
use super::user::{Books, User, Workload};
use crate::host::{Host, part, read, send, write};
use crate::rig::noise;
use firmware::layout::{Layout, be};
use firmware::verbs::{Payload, SendRequest, Sge, Work};
use firmware::{Stag, layouts};
use sim::{NodeId, PeerKind};
use std::rc::Rc;

pub fn draw(dice: &mut Dice, hosts: &mut [Host], peer: Option<PeerKind>) -> Vec<User> {
    let Some(peer) = peer else { return bursts(dice, hosts) };
    let (host, is_client) = (&mut hosts[0], peer != PeerKind::RpingClient);
    let size = if is_client { 1 + dice.scale(13) as u32 } else { 64 + (1 << 13) };
    let [notes, source, sink] = [2 * Advert::SIZE as u32, size, size].map(|len| host.region(len));
    let ping = Ping { is_client, notes, source, sink, heard: 0, rounds: 1 + dice.below(3) };
    vec![User::new(host, is_client, Box::new(ping))]
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Send,
    Write,
    Read,
}

/// One request. Its data has a place of its own at each end.
struct Transfer {
    kind: Kind,
    poster: usize,
    source: Sge,
    sink: Sge,
    data: Vec<u8>,
    signalled: bool,
    read_fence: bool,
}

impl Transfer {
    fn receiver(&self) -> usize {
        if self.kind == Kind::Read { self.poster } else { 1 - self.poster }
    }
}

fn bursts(dice: &mut Dice, hosts: &mut [Host]) -> Vec<User> {
    let mut plan = Vec::new();
    for poster in 0..2 {
        let count = 1 + dice.below(8);
        for index in 0..count {
            // The last Send shows that the Writes before it have arrived.
            let last = index + 1 == count;
            let kind =
                if last { Kind::Send } else { dice.pick(&[Kind::Send, Kind::Write, Kind::Read]) };
            let data = noise(dice.below(1 << 32), dice.scale(15) as usize);
            let (signalled, read_fence) = (last || !dice.one_in(4), dice.one_in(5));
            let (source, sink) = Default::default();
            plan.push(Transfer { kind, poster, source, sink, data, signalled, read_fence });
        }
    }
    for (node, host) in NodeId::each(hosts.iter_mut()) {
        let all =
            host.region(1 + plan.iter().map(|transfer| transfer.data.len() as u32).sum::<u32>());
        let mut start = 0;
        for transfer in &mut plan {
            let place = part(all, start, transfer.data.len() as u32);
            start += place.len;
            if transfer.receiver() == node.0 {
                transfer.sink = place;
            } else {
                transfer.source = place;
                host.driver.bus().poke(place.offset, &transfer.data);
            }
        }
    }
    let plan: Rc<[Transfer]> = plan.into();
    let user = |(node, host)| {
        User::new(host, node == NodeId(0), Box::new(Burst { node, plan: plan.clone(), awaited: 0 }))
    };
    NodeId::each(hosts).map(user).collect()
}

struct Burst {
    node: NodeId,
    plan: Rc<[Transfer]>,
    awaited: usize,
}

fn halves(whole: Sge) -> Vec<Sge> {
    vec![part(whole, 0, whole.len / 3), part(whole, whole.len / 3, whole.len - whole.len / 3)]
}

impl Workload for Burst {
    fn prepare(&mut self, books: &mut Books, host: &mut Host) {
        for (tag, transfer) in self.plan.iter().enumerate() {
            if transfer.poster == self.node.0 {
                self.awaited += usize::from(transfer.signalled);
            } else if transfer.kind == Kind::Send {
                self.awaited += 1;
                books.receive(host, tag, halves(transfer.sink));
            }
        }
    }

    fn established(&mut self, books: &mut Books, host: &mut Host) {
        for (tag, transfer) in
            self.plan.iter().enumerate().filter(|entry| entry.1.poster == self.node.0)
        {
            let Transfer { source, sink, signalled, read_fence, .. } = *transfer;
            let work = match transfer.kind {
                Kind::Send => Work::Send {
                    payload: Payload::Gather(halves(source)),
                    solicited: tag % 3 == 0,
                    invalidate: None,
                },
                Kind::Write => write(source, sink),
                Kind::Read => read(sink, source),
            };
            books.post(
                host,
                tag,
                SendRequest { signalled, read_fence, ..SendRequest::signalled(0, work) },
            );
        }
    }

    /// A completion vouches for all that was posted before its request and lands here.
    fn done(&mut self, tag: usize, received: Option<u32>, _: &mut Books, host: &mut Host) {
        self.awaited -= 1;
        let this = &self.plan[tag];
        assert_eq!(received, (this.poster != self.node.0).then_some(this.sink.len));
        for (index, earlier) in self.plan[..=tag].iter().enumerate() {
            if earlier.poster == this.poster && earlier.receiver() == self.node.0 {
                assert!(
                    host.bytes(earlier.sink) == earlier.data,
                    "transfer {index} is damaged when {tag} completes"
                );
            }
        }
    }

    fn is_finished(&self) -> bool {
        self.awaited == 0
    }
}

layouts! {
    /// How an `rping` client names a buffer.
    struct Advert[16] { address: u64 = be(0, 8), stag: Stag = be(8, 4), len: u32 = be(12, 4) }
}

const HEARD: usize = 0;
const SAID: usize = 1;
const MOVED: usize = 2;

/// The client names its source and then its sink. The server reads the one and writes the other.
struct Ping {
    is_client: bool,
    /// The message to receive, and the one to send.
    notes: Sge,
    source: Sge,
    sink: Sge,
    heard: u64,
    rounds: u64,
}

impl Ping {
    fn note(&self, tag: usize) -> Sge {
        part(self.notes, (tag * Advert::SIZE) as u32, Advert::SIZE as u32)
    }

    fn say(&self, about: Sge, books: &mut Books, host: &mut Host) {
        let advert = Advert { address: about.offset, stag: about.stag, len: about.len };
        host.driver.bus().poke(self.note(SAID).offset, &advert.to_vec());
        books.post(host, SAID, SendRequest::signalled(0, send(self.note(SAID))));
    }

    fn begin_round(&self, books: &mut Books, host: &mut Host) {
        let text: Vec<u8> = noise(self.heard, self.source.len as usize)
            .iter()
            .map(|byte| b'A' + byte % 26)
            .collect();
        host.driver.bus().poke(self.source.offset, &text);
        self.say(self.source, books, host);
    }
}

impl Workload for Ping {
    fn prepare(&mut self, books: &mut Books, host: &mut Host) {
        books.receive(host, HEARD, vec![self.note(HEARD)]);
    }

    fn established(&mut self, books: &mut Books, host: &mut Host) {
        if self.is_client {
            self.begin_round(books, host);
        }
    }

    fn done(&mut self, tag: usize, _: Option<u32>, books: &mut Books, host: &mut Host) {
        match tag {
            HEARD => self.heard += 1,
            MOVED => return self.say(Sge::default(), books, host),
            _ => return,
        }
        let Advert { address, stag, len } = Advert::parse(&host.bytes(self.note(HEARD))).unwrap();
        self.prepare(books, host);
        let (theirs, ours) = (Sge { stag, offset: address, len }, part(self.sink, 0, len));
        match (self.is_client, self.heard % 2 == 1) {
            (false, true) => books.post(host, MOVED, SendRequest::signalled(0, read(ours, theirs))),
            (false, false) => {
                books.post(host, MOVED, SendRequest::signalled(0, write(ours, theirs)))
            }
            (true, true) => self.say(self.sink, books, host),
            (true, false) => {
                assert!(
                    host.bytes(self.sink) == host.bytes(self.source),
                    "a ping comes back damaged"
                );
                if !self.is_finished() {
                    self.begin_round(books, host);
                }
            }
        }
    }

    fn is_finished(&self) -> bool {
        self.heard >= if self.is_client { 2 * self.rounds } else { 2 }
    }
}
