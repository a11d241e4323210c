//! A world, with a machine behind each of its nodes.

pub mod enable;

use crate::bus::{Bus, PAGE, Ranges};
use firmware::net::Frame;
use firmware::time::Time;
use pci::{Interrupt, Space};
use sim::recording::Recorder;
use sim::{Input, NodeId, Output, Outside, Spec, World};
use std::cell::{RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;

/// All that drivers do to a lab, so that it can be done again without them.
#[derive(Clone, Debug)]
pub enum Step {
    Input(Input),
    Poke { node: NodeId, address: u64, bytes: Vec<u8> },
    Map { node: NodeId, address: u64, len: u64, mapped: bool },
}

#[derive(Default)]
pub struct Machine {
    pub ram: Vec<u8>,
    /// Whether the card can reach each page.
    mapped: Vec<bool>,
    pub allocations: Ranges,
    /// The level of INTx, and whether a vector has fired.
    line: bool,
    vector: bool,
    /// An interrupt has come since the driver last waited.
    news: bool,
    pub dma_count: u64,
    /// What a port has received, and how a built-in client has ended.
    pub frames: Vec<Frame>,
    pub printed: String,
    pub exit: Option<i32>,
}

thread_local! {
    /// The memory of machines that have gone. Fresh pages would cost a schedule more than all else.
    static SPARE_RAM: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

impl Drop for Machine {
    fn drop(&mut self) {
        if (1..=4 << 20).contains(&self.ram.capacity()) {
            self.ram.clear();
            SPARE_RAM.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.ram)));
        }
    }
}

impl Machine {
    fn new() -> Machine {
        let mut machine = Machine::default();
        // Page 0 stays unmapped.
        machine.allocations = Ranges::from(PAGE);
        machine.ram = SPARE_RAM.with_borrow_mut(Vec::pop).unwrap_or_default();
        machine
    }

    fn reach(&mut self, address: u64, len: usize) -> Option<Range<usize>> {
        self.dma_count += 1;
        let end = address.checked_add(len as u64)?;
        let pages = self.mapped.get((address / PAGE) as usize..end.div_ceil(PAGE) as usize)?;
        pages.iter().all(|mapped| *mapped).then_some(address as usize..end as usize)
    }

    fn map(&mut self, address: u64, len: u64, mapped: bool) {
        let (range, old_end) = (address as usize..(address + len) as usize, self.ram.len());
        if range.end > old_end {
            self.ram.resize(range.end, 0);
            self.mapped.resize(range.end / PAGE as usize, false);
        } else if mapped {
            self.ram[range.clone()].fill(0);
        }
        self.mapped[range.start / PAGE as usize..range.end / PAGE as usize].fill(mapped);
    }

    pub fn wants_service(&self) -> bool {
        self.line || self.vector
    }
}

#[derive(Default)]
pub struct Machines {
    pub all: Vec<Machine>,
    pub read: Vec<u8>,
    pub trace: String,
}

impl Outside for Machines {
    fn dma_read(&mut self, node: NodeId, address: u64, into: &mut [u8]) -> bool {
        let machine = &mut self.all[node];
        machine
            .reach(address, into.len())
            .map(|range| into.copy_from_slice(&machine.ram[range]))
            .is_some()
    }

    fn dma_write(&mut self, node: NodeId, address: u64, bytes: &[u8]) -> bool {
        let machine = &mut self.all[node];
        machine
            .reach(address, bytes.len())
            .map(|range| machine.ram[range].copy_from_slice(bytes))
            .is_some()
    }

    fn output(&mut self, _: Time, output: Output) {
        match output {
            Output::Read(bytes) => bytes.clone_into(&mut self.read),
            Output::Interrupt { node, interrupt } => {
                let machine = &mut self.all[node];
                machine.news = true;
                match interrupt {
                    Interrupt::Intx(level) => machine.line = level,
                    Interrupt::Msi | Interrupt::Msix(_) => machine.vector = true,
                }
            }
            Output::Frame { node, frame } => self.all[node].frames.push(frame.clone()),
            Output::Print { node, text } => self.all[node].printed += text,
            Output::Exit { node, status } => self.all[node].exit = Some(status),
            Output::Event(event) => {
                event.write_json(&mut self.trace);
                self.trace.push('\n');
            }
            _ => {}
        }
    }
}

pub struct Inside {
    pub world: World,
    pub machines: Machines,
    pub journal: Option<Vec<Step>>,
    pub recorder: Option<Recorder<Vec<u8>>>,
}

impl Inside {
    pub fn take(&mut self, step: Step) {
        if let Some(journal) = &mut self.journal {
            journal.push(step.clone());
        }
        match (step, &mut self.recorder) {
            (Step::Input(input), None) => self.world.handle(input, &mut self.machines),
            (Step::Input(input), Some(recorder)) => {
                recorder.handle(&mut self.world, input, &mut self.machines)
            }
            (Step::Map { node, address, len, mapped }, _) => {
                self.machines.all[node].map(address, len, mapped)
            }
            (Step::Poke { node, address, bytes }, _) => {
                let ram = self.machines.all[node].ram.iter_mut();
                ram.skip(address as usize).zip(bytes).for_each(|(place, byte)| *place = byte);
            }
        }
    }
}

#[derive(Clone)]
pub struct Lab(Rc<RefCell<Inside>>);

impl Lab {
    pub fn new(spec: Spec) -> Lab {
        let machines = Machines {
            all: spec.nodes.iter().map(|_| Machine::new()).collect(),
            ..Machines::default()
        };
        let world = World::new(spec).expect("a valid world");
        Lab(Rc::new(RefCell::new(Inside { world, machines, journal: None, recorder: None })))
    }

    pub fn inside(&self) -> RefMut<'_, Inside> {
        self.0.borrow_mut()
    }

    pub fn world(&self) -> RefMut<'_, World> {
        RefMut::map(self.inside(), |inside| &mut inside.world)
    }

    pub fn machine(&self, node: NodeId) -> RefMut<'_, Machine> {
        RefMut::map(self.inside(), |inside| &mut inside.machines.all[node])
    }

    pub fn handle(&self, input: Input) {
        self.inside().take(Step::Input(input));
    }

    pub fn now(&self) -> Time {
        self.world().now()
    }

    /// Goes to the world's next deadline, or else to `until`, and says whether it was the first.
    pub fn advance(&self, until: Time) -> bool {
        let due = self.world().deadline().filter(|&due| due <= until);
        self.handle(Input::Advance(due.unwrap_or(until)));
        due.is_some()
    }

    /// Enables a card, and gives a driver its way to it.
    pub fn bus(&self, node: NodeId) -> Box<dyn Bus> {
        self.enable(node);
        Box::new(Slot { lab: self.clone(), node })
    }
}

struct Slot {
    lab: Lab,
    node: NodeId,
}

impl Bus for Slot {
    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]) {
        self.lab.handle(Input::Read {
            node: self.node,
            space: Space::Bar(bar),
            offset,
            len: into.len(),
        });
        into.copy_from_slice(&self.lab.inside().machines.read);
    }

    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8]) {
        self.lab.handle(Input::Write {
            node: self.node,
            space: Space::Bar(bar),
            offset,
            bytes: bytes.to_vec(),
        });
    }

    fn allocate(&mut self, len: usize) -> u64 {
        let len = (len as u64).max(1).next_multiple_of(PAGE);
        let address = self.lab.machine(self.node).allocations.take(len);
        self.lab.inside().take(Step::Map { node: self.node, address, len, mapped: true });
        address
    }

    fn free(&mut self, address: u64) {
        let len = self.lab.machine(self.node).allocations.give_back(address);
        self.lab.inside().take(Step::Map { node: self.node, address, len, mapped: false });
    }

    fn peek(&self, address: u64, into: &mut [u8]) {
        into.copy_from_slice(&self.lab.machine(self.node).ram[address as usize..][..into.len()]);
    }

    fn poke(&mut self, address: u64, bytes: &[u8]) {
        self.lab.machine(self.node).ram[address as usize..][..bytes.len()].copy_from_slice(bytes);
        if let Some(journal) = &mut self.lab.inside().journal {
            journal.push(Step::Poke { node: self.node, address, bytes: bytes.to_vec() });
        }
    }

    fn take_interrupt(&mut self) -> bool {
        let mut machine = self.lab.machine(self.node);
        std::mem::take(&mut machine.vector) || machine.line
    }

    fn now(&self) -> Time {
        self.lab.now()
    }

    fn wait(&mut self, until: Time) -> bool {
        let news = std::mem::take(&mut self.lab.machine(self.node).news);
        news || self.lab.advance(until)
    }
}
