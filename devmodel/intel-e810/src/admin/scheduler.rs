//! The transmit scheduler's tree, which the driver builds and reads back. Nothing is scheduled by it.

use crate::abi::admin::*;
use card::{Checked, Layout, Map, Refusal, parse};
use intel_lan::abi::admin::{ENOENT, ENOSPC};
use intel_lan::reply_with;

const LAYERS: u8 = 9;
const MAX_ELEMENTS: usize = 4096;
const NONE: u32 = u32::MAX;
const CLASSES: usize = 8;

// The types of elements.
const GENERIC: u8 = 3;
const LEAF: u8 = 5;

/// The port, its one traffic class, and the driver's entry point.
const DEFAULT_TREE: [Element; 3] = [
    Element { parent: NONE, id: 1, r#type: 1 },
    Element { parent: 1, id: 2, r#type: 2 },
    Element { parent: 2, id: 3, r#type: 4 },
];

pub struct Scheduler {
    elements: Map<u32, Element>,
    last_id: u32,
    /// The id of each queue's leaf.
    leaves: Map<u16, u32>,
}

impl Default for Scheduler {
    fn default() -> Scheduler {
        let elements = DEFAULT_TREE.map(|element| (element.id, element)).into_iter().collect();
        Scheduler { elements, last_id: DEFAULT_TREE.len() as u32, leaves: Map::default() }
    }
}

/// The `count` entries of `size` bytes that are at `start` in a command's buffer.
pub fn entries(
    buffer: &mut [u8],
    start: usize,
    count: usize,
    size: usize,
) -> Checked<impl Iterator<Item = &mut [u8]>> {
    let list = buffer.get_mut(start..start + count * size);
    let short = || Refusal::bad(format_args!("the buffer is too short for {count} entries"));
    Ok(list.ok_or_else(short)?.chunks_mut(size))
}

impl Scheduler {
    /// `None` if there is no room.
    fn add(&mut self, parent: u32, r#type: u8) -> Checked<Option<u32>> {
        self.find(parent)?;
        if self.elements.len() >= MAX_ELEMENTS {
            return Ok(None);
        }
        self.last_id = self.last_id.wrapping_add(1);
        self.elements.insert(self.last_id, Element { parent, id: self.last_id, r#type });
        Ok(Some(self.last_id))
    }

    fn find(&mut self, id: u32) -> Checked<&mut Element> {
        self.elements
            .get_mut(&id)
            .ok_or_else(|| Refusal::stale(format_args!("the scheduler's element {id}")))
    }

    /// Gives a queue its leaf, and writes that one's id into `entry`. Says whether there was room.
    pub fn add_leaf(&mut self, parent: u32, flags: u16, entry: &mut [u8]) -> Checked<bool> {
        let Leaf { queue, .. } = parse(entry)?;
        let Some(id) = self.add(parent, LEAF)? else { return Ok(false) };
        self.remove_leaf(queue | flags);
        self.leaves.insert(queue | flags, id);
        Leaf { queue, id }.store(entry);
        Ok(true)
    }

    pub fn remove_leaf(&mut self, queue: u16) {
        if let Some(id) = self.leaves.swap_remove(&queue) {
            self.elements.swap_remove(&id);
        }
    }

    /// Carries out one of the scheduler's own commands, and returns the result.
    pub fn execute(
        &mut self,
        opcode: u16,
        descriptor: &mut [u8],
        buffer: &mut [u8],
    ) -> Checked<u16> {
        match opcode {
            QUERY_SCHEDULER => {
                let layer =
                    |layer| Layer { layer, of_device: 64, of_function: 64, siblings: 8 }.to_vec();
                let mut reply = Layers { physical: LAYERS.into(), logical: LAYERS.into() }.to_vec();
                reply.extend((0..LAYERS).flat_map(layer));
                reply_with(&reply, buffer)?;
            }
            GET_DEFAULT_TREE => {
                BranchCount { count: 1 }.store(descriptor);
                let mut reply = Group { parent: NONE, count: DEFAULT_TREE.len() }.to_vec();
                reply.extend(DEFAULT_TREE.iter().flat_map(Layout::to_vec));
                reply_with(&reply, buffer)?;
            }
            QUERY_CLASSES => {
                let ids = [DEFAULT_TREE[1].id].into_iter().chain([NONE; CLASSES - 1]);
                let mut reply = Classes { valid: 1 }.to_vec();
                reply.extend(ids.flat_map(u32::to_le_bytes));
                reply_with(&reply, buffer)?;
            }
            _ => {
                let ElementCount { asked, .. } = parse(descriptor)?;
                let result = self.change(opcode, asked, buffer)?;
                ElementCount { asked, done: if result == 0 { asked } else { 0 } }.store(descriptor);
                return Ok(result);
            }
        }
        Ok(0)
    }

    fn change(&mut self, opcode: u16, asked: usize, buffer: &mut [u8]) -> Checked<u16> {
        match opcode {
            ADD_ELEMENTS => {
                let Group { parent, count } = parse(buffer)?;
                for entry in entries(buffer, Group::SIZE, count, Element::SIZE)? {
                    let Some(id) = self.add(parent, GENERIC)? else { return Ok(ENOSPC) };
                    Element::id.set(entry, id.into());
                }
            }
            GET_ELEMENTS => {
                for entry in entries(buffer, 0, asked, Element::SIZE)? {
                    let Some(element) = self.elements.get(&parse::<Element>(entry)?.id) else {
                        return Ok(ENOENT);
                    };
                    element.store(entry);
                }
            }
            MOVE_ELEMENTS => {
                let Move { parent, count } = parse(buffer)?;
                self.find(parent)?;
                for entry in entries(buffer, Move::SIZE, count, ElementId::SIZE)? {
                    self.find(parse::<ElementId>(entry)?.id)?.parent = parent;
                }
            }
            // The driver also deletes leaves that have gone with their queues.
            DELETE_ELEMENTS => {
                let Group { count, .. } = parse(buffer)?;
                for entry in entries(buffer, Group::SIZE, count, ElementId::SIZE)? {
                    let ElementId { id } = parse(entry)?;
                    if DEFAULT_TREE.iter().all(|element| element.id != id) {
                        self.elements.swap_remove(&id);
                    }
                }
            }
            _ => {}
        }
        Ok(0)
    }
}
