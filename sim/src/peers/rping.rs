//! Both sides of `rping`.
//!
//! In each ping the client advertises a source, which the server reads, and then a sink, to which
//! the server writes the same text. After each transfer the server sends a message as a go-ahead.

use super::verbs::{Endpoint, LOCAL};
use super::{Conversation, Next};
use firmware::iwarp::cm::ConnectError;
use firmware::layout::{Layout, be};
use firmware::verbs::{Completion, Op, Payload, Rights, Sge, Work};
use firmware::{Stag, layouts};

/// The most bytes that one ping may have.
pub const MAX_PING_SIZE: u32 = 16 << 20;
pub const CONNECT_FAILED: i32 = 255;
/// How much of a ping's text the client prints, and for how many pings.
const SHOWN_BYTES: usize = 48;
const SHOWN_PINGS: u64 = 100_000;

/// On iWARP the peer writes the response of a Read.
const READ_SINK: Rights = Rights { remote_write: true, ..LOCAL };

layouts! {
    struct Advert[16] { offset: u64 = be(0, 8), stag: Stag = be(8, 4), len: u32 = be(12, 4) }
}

/// In the words of rdma-core's program, so that one expectation fits both.
pub fn connect_failure(error: ConnectError, speaks_roce: bool) -> String {
    let (event, status) = match error {
        // The reason of a REJ.
        ConnectError::Refused if speaks_roce => ("REJECTED", 8),
        ConnectError::Rejected if speaks_roce => ("REJECTED", 28),
        ConnectError::NoRoute => ("ADDR_ERROR", -101),
        ConnectError::TimedOut => ("UNREACHABLE", -110),
        ConnectError::Refused | ConnectError::Reset => ("REJECTED", -104),
        ConnectError::Rejected => ("REJECTED", -111),
        ConnectError::Protocol => ("CONNECT_ERROR", -71),
        _ => ("CONNECT_ERROR", -12),
    };
    format!("cma event RDMA_CM_EVENT_{event}, error {status}")
}

fn inbox(verbs: &mut Endpoint) -> Sge {
    let inbox = verbs.allocate(Advert::SIZE as u32, LOCAL);
    verbs.receive(inbox);
    inbox
}

pub struct Server {
    inbox: Sge,
    buffer: Sge,
    /// The length of the text that was read, until it is written back.
    text: Option<u32>,
}

impl Server {
    pub fn new(verbs: &mut Endpoint) -> Server {
        Server { inbox: inbox(verbs), buffer: Sge::default(), text: None }
    }

    fn advertised(&mut self, Advert { stag, offset, len }: Advert, verbs: &mut Endpoint) {
        if let Some(text) = self.text.take() {
            let payload = Payload::Gather(vec![Sge { len: text.min(len), ..self.buffer }]);
            verbs.post(Work::Write { payload, stag, offset });
            return verbs.send(vec![0; Advert::SIZE]);
        }
        if len > self.buffer.len {
            // Doubling bounds what a client with ever larger pings makes us keep.
            self.buffer = verbs.allocate(len.next_power_of_two(), READ_SINK);
        }
        verbs.post(Work::Read {
            sink: Sge { len, ..self.buffer },
            stag,
            offset,
            invalidate: false,
        });
    }
}

impl Conversation for Server {
    fn established(&mut self, _: &mut Endpoint) {}

    fn completed(&mut self, completion: Completion, verbs: &mut Endpoint) -> Next {
        match completion.op {
            Op::Receive { .. } => {
                let advert = Advert::parse(&verbs.bytes(self.inbox)[..completion.len as usize]);
                let Some(advert) = advert.filter(|advert| advert.len <= MAX_PING_SIZE) else {
                    return Next::Disconnect;
                };
                verbs.receive(self.inbox);
                self.advertised(advert, verbs);
            }
            Op::Read { .. } => {
                let read = &verbs.bytes(self.buffer)[..completion.len as usize];
                let text = std::ffi::CStr::from_bytes_until_nul(read)
                    .map_or(read.len(), |text| text.count_bytes() + 1);
                self.text = Some(text as u32);
                verbs.send(vec![0; Advert::SIZE]);
            }
            _ => {}
        }
        Next::GoOn
    }

    fn is_done(&self) -> bool {
        self.text.is_none()
    }
}

pub struct Client {
    inbox: Sge,
    source: Sge,
    sink: Sge,
    count: u64,
    done: u64,
    sink_advertised: bool,
}

impl Client {
    pub fn new(count: u64, size: u32, verbs: &mut Endpoint) -> Client {
        let size = size.clamp(1, MAX_PING_SIZE);
        let source = verbs.allocate(size, Rights::ALL);
        let sink = verbs.allocate(size, Rights::ALL);
        Client { inbox: inbox(verbs), source, sink, count, done: 0, sink_advertised: false }
    }

    fn advertise(buffer: Sge, verbs: &mut Endpoint) {
        verbs.send(Advert { offset: buffer.offset, stag: buffer.stag, len: buffer.len }.to_vec());
    }

    /// The text differs from ping to ping, and has no NUL before its end.
    fn ping(&mut self, verbs: &mut Endpoint) {
        let letters = (b'A'..=b'z').cycle().skip((self.done % 58) as usize);
        let text = format!("rdma-ping-{}: ", self.done).into_bytes().into_iter().chain(letters);
        if let Some((end, body)) = verbs.bytes(self.source).split_last_mut() {
            for (place, byte) in body.iter_mut().zip(text) {
                *place = byte;
            }
            *end = 0;
        }
        Client::advertise(self.source, verbs);
    }
}

impl Conversation for Client {
    fn established(&mut self, verbs: &mut Endpoint) {
        self.ping(verbs);
    }

    fn completed(&mut self, completion: Completion, verbs: &mut Endpoint) -> Next {
        if !matches!(completion.op, Op::Receive { .. }) || self.is_done() {
            return Next::GoOn;
        }
        verbs.receive(self.inbox);
        self.sink_advertised = !self.sink_advertised;
        if self.sink_advertised {
            // Short pings are all alike, and the last one's echo must not pass for this one's.
            verbs.bytes(self.sink).fill(0xff);
            Client::advertise(self.sink, verbs);
            return Next::GoOn;
        }
        let echo = verbs.bytes(self.sink).to_vec();
        if echo != verbs.bytes(self.source) {
            verbs.printed.push_str("data mismatch!\n");
            return Next::Disconnect;
        }
        if self.done < SHOWN_PINGS {
            *verbs.printed += &format!(
                "ping data: {}\n",
                String::from_utf8_lossy(&echo[..SHOWN_BYTES.min(echo.len() - 1)])
            );
        }
        self.done += 1;
        if self.is_done() {
            return Next::Disconnect;
        }
        self.ping(verbs);
        Next::GoOn
    }

    fn is_done(&self) -> bool {
        self.done >= self.count
    }
}
