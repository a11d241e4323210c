//! A peer's memory, and the verbs of one of its QPs.

use firmware::memory::{GuestMemory, Ram, Unmapped};
use firmware::transport::Transport;
use firmware::verbs::{Owner, Pages, Payload, RecvRequest, Region, Rights, SendRequest, Sge, Work};
use firmware::{Map, Pd, QpId, Stag};

/// A buffer's number is above this bit of its address.
const BUFFER_SHIFT: u32 = 32;

/// For a buffer that the peer cannot reach.
pub const LOCAL: Rights = Rights { remote_read: false, remote_write: false, ..Rights::ALL };

/// Buffers by number, and the numbers that each QP has.
#[derive(Default)]
pub struct Heap {
    buffers: Map<u32, Ram>,
    owned: Map<QpId, Vec<u32>>,
    last: u32,
}

impl Heap {
    fn find(&mut self, address: u64) -> Result<(&mut Ram, u64), Unmapped> {
        let number = (address >> BUFFER_SHIFT) as u32;
        let buffer = self.buffers.get_mut(&number).ok_or(Unmapped)?;
        Ok((buffer, address % (1 << BUFFER_SHIFT)))
    }
}

impl GuestMemory for Heap {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Unmapped> {
        self.find(address).and_then(|(buffer, offset)| buffer.read(offset, into))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        self.find(address).and_then(|(buffer, offset)| buffer.write(offset, bytes))
    }
}

pub struct Endpoint<'a> {
    transport: &'a mut dyn Transport,
    heap: &'a mut Heap,
    qp: QpId,
    pub printed: &'a mut String,
}

impl<'a> Endpoint<'a> {
    pub fn new(
        transport: &'a mut dyn Transport,
        heap: &'a mut Heap,
        qp: QpId,
        printed: &'a mut String,
    ) -> Self {
        Endpoint { transport, heap, qp, printed }
    }

    /// Each QP has a domain of its own.
    pub fn create_qp(&mut self) {
        self.transport.verbs().create_qp(self.qp, Owner::new(Pd(self.qp.0), false), None);
    }

    pub fn destroy_qp(&mut self) {
        self.transport.destroy_qp(self.qp);
        for number in self.heap.owned.swap_remove(&self.qp).unwrap_or_default() {
            self.heap.buffers.swap_remove(&number);
            self.transport.verbs().regions.remove(number);
        }
    }

    /// A registered buffer.
    pub fn allocate(&mut self, len: u32, rights: Rights) -> Sge {
        // An STag has 24 bits for its index, and STag 1 is the ready-to-receive message's.
        self.heap.last = self.heap.last % 0xff_ffff + 1;
        let number = self.heap.last;
        let stag = Stag(number << 8);
        let base = u64::from(number) << BUFFER_SHIFT;
        self.heap.buffers.insert(number, Ram(vec![0; len as usize]));
        self.heap.owned.entry(self.qp).or_default().push(number);
        self.transport.verbs().regions.insert(Region {
            stag,
            pd: Pd(self.qp.0),
            valid: true,
            reusable: false,
            rights,
            base,
            len: len.into(),
            first_byte: 0,
            page_shift: 0,
            pages: Pages::Contiguous(base),
        });
        Sge { stag, offset: base, len }
    }

    pub fn bytes(&mut self, buffer: Sge) -> &mut [u8] {
        self.heap.buffers.get_mut(&buffer.stag.index()).map_or(&mut [], |ram| &mut ram.0)
    }

    pub fn post(&mut self, work: Work) {
        self.transport.post_send(self.qp, SendRequest::signalled(0, work));
    }

    pub fn send(&mut self, bytes: Vec<u8>) {
        self.post(Work::Send {
            payload: Payload::Inline(bytes),
            solicited: false,
            invalidate: None,
        });
    }

    pub fn receive(&mut self, buffer: Sge) {
        self.transport.verbs().post_recv(self.qp, RecvRequest { id: 0, sges: vec![buffer] });
    }
}
