//! A driver for the Ammasso AMSO1100. It panics wherever `iw_c2` would hit a BUG.

pub mod abi;
mod ethernet;
mod interrupt;
mod queue;
mod verbs;

pub use ethernet::Ethernet;
pub use queue::Queue;

use crate::bus::{Bus, PAGE, PATIENCE};
use crate::verbs::{Error, Event, Result};
use abi::{Boot, Handles, Header, RAM, REGISTERS, SetConfig, WINDOW};
use firmware::layout::Layout;
use firmware::{Map, QpId};
use std::collections::VecDeque;
use std::net::Ipv4Addr;

/// What Linux leaves in a host word.
const LEFTOVER: [u8; 2] = [1, 0];

struct Cq {
    queue: Queue,
    handle: u32,
}

struct Qp {
    handle: u32,
    cq: u32,
    sq: Queue,
    rq: Queue,
    /// The state as the driver last heard it.
    state: u32,
    /// A connect or a connection is in progress, and owes an event.
    attached: bool,
    connecting: bool,
    /// Each request's id, and whether it is signalled.
    sends: VecDeque<(u64, bool)>,
    receives: VecDeque<u64>,
}

/// What a reply of 0 means, which counts from the moment that the interrupt handler sees it.
#[derive(Clone, Copy)]
enum Sequel {
    Establish(QpId),
    Close(QpId),
}

pub struct Amso1100 {
    pub bus: Box<dyn Bus>,
    pub rnic: u32,
    pub requests: Queue,
    pub replies: Queue,
    notices: Queue,
    address: Ipv4Addr,
    /// The hint count is at the start of the page of host words.
    words: u64,
    hints_taken: u16,
    last_context: u64,
    sequel: Option<Sequel>,
    reply: Option<Vec<u8>>,
    events: VecDeque<Event>,
    /// By their queue's index.
    cqs: Map<u32, Cq>,
    qps: Map<QpId, Qp>,
    last_qp: u32,
    /// Each listener's context, with its handle.
    listeners: Map<u64, u32>,
}

fn view<L: Layout>(bytes: &[u8]) -> L {
    L::parse(bytes).expect("a whole message from the card")
}

/// A page with `N` host words at its start.
fn host_words<const N: usize>(bus: &mut dyn Bus) -> [u64; N] {
    let page = bus.allocate(PAGE as usize);
    std::array::from_fn(|index| {
        bus.poke(page + 8 * index as u64, &LEFTOVER);
        page + 8 * index as u64
    })
}

impl Amso1100 {
    pub fn load(mut bus: Box<dyn Bus>, address: Ipv4Addr) -> Result<Amso1100> {
        let mut bytes = [0; Boot::SIZE];
        bus.read(RAM, WINDOW, &mut bytes);
        let boot: Boot = view(&bytes);
        assert_eq!(
            (&boot.magic.to_be_bytes()[1..], boot.version, boot.interface),
            (&b"CEPHEUS"[..], 4, 18)
        );
        let [words, q0_word, q1_word, q2_word] = host_words(&mut *bus);
        let queue = |start, slots, size, control, word| Queue {
            start,
            slots,
            size,
            control,
            word,
            ..Queue::default()
        };
        let mut in_host = |slots: u16, size: usize, control, word| {
            queue(bus.allocate(usize::from(slots) * size), slots, size, control, word)
        };
        let replies = in_host(boot.q1_slots, boot.q1_size, boot.q1_control, q1_word);
        let notices = in_host(boot.q2_slots, boot.q2_size, boot.q2_control, q2_word);
        let requests = queue(boot.q0_start, boot.q0_slots, boot.q0_size, boot.q0_control, q0_word);
        let mut driver = Amso1100 {
            bus,
            rnic: 0,
            requests,
            replies,
            notices,
            address,
            words,
            hints_taken: 0,
            last_context: 0,
            sequel: None,
            reply: None,
            events: VecDeque::new(),
            cqs: Map::default(),
            qps: Map::default(),
            last_qp: 0,
            listeners: Map::default(),
        };
        driver.bus.write_u32(REGISTERS, abi::INTERRUPT_DISABLE, 0);
        let (q1_slots, q2_slots) = (replies.start, notices.start);
        driver.post(
            abi::INIT,
            0,
            abi::Init { hint_count: words, q0_word, q1_word, q1_slots, q2_word, q2_slots }.to_vec(),
        )?;
        let opened =
            driver.call(abi::RNIC_OPEN, abi::RnicOpen { flags: abi::PRIVILEGED }.to_vec())?;
        driver.rnic = view::<Handles>(&opened).first;
        driver.configure(abi::ADD_ADDRESS)?;
        Ok(driver)
    }

    fn configure(&mut self, option: u32) -> Result {
        let (rnic, ip, mask) = (self.rnic, self.address, Ipv4Addr::new(255, 255, 0, 0));
        self.call(abi::SETCONFIG, SetConfig { rnic, option, ip, mask }.to_vec()).map(|_| ())
    }

    /// Serves the interrupt until `look` finds something.
    fn until<T>(&mut self, mut look: impl FnMut(&mut Amso1100) -> Option<T>) -> Result<T> {
        let end = self.bus.now() + PATIENCE;
        loop {
            self.interrupt();
            if let Some(found) = look(self) {
                return Ok(found);
            }
            if !self.bus.wait(end) {
                return Err(Error::TimedOut);
            }
        }
    }

    /// Sends a verb. With a context of 0 it has no reply.
    pub fn post(&mut self, id: u8, context: u64, mut request: Vec<u8>) -> Result {
        // Linux leaves all but the id and the context as it finds them.
        Header {
            count: 0xa5a5,
            id,
            result: 0xa5,
            sges: 0xa5,
            signalled: true,
            read_fence: false,
            context,
        }
        .store(&mut request);
        let after = (self.requests.next + 1) % self.requests.slots;
        self.until(|driver| (driver.requests.other_end(&*driver.bus) != after).then_some(()))?;
        self.requests.push(&mut *self.bus, request);
        Ok(())
    }

    pub fn call(&mut self, id: u8, request: Vec<u8>) -> Result<Vec<u8>> {
        self.last_context += 1;
        self.post(id, self.last_context, request)?;
        let reply = self.until(|driver| driver.reply.take())?;
        match view::<Header>(&reply).result {
            0 => Ok(reply),
            result => Err(Error::Refused(result)),
        }
    }

    /// A verb that names the RNIC and one thing in it.
    pub fn call_on(&mut self, id: u8, handle: u32) -> Result {
        self.call(id, Handles { first: self.rnic, second: handle }.to_vec()).map(|_| ())
    }

    /// The card's handle for a QP, and its send queue.
    pub fn inside(&self, qp: QpId) -> (u32, Queue) {
        (self.qps[&qp].handle, self.qps[&qp].sq)
    }
}
