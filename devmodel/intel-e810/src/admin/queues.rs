//! The admin commands that add and remove transmit queues.

use super::scheduler::{Scheduler, entries};
use crate::abi::admin::{Group, Leaf, ListCount, Number, QueueList, RDMA_QUEUES, TransmitQueue};
use card::{Checked, Env, Layout, Refusal, parse, within};
use intel_lan::abi::QUEUES;
use intel_lan::abi::admin::ENOSPC;
use intel_lan::{Direction, Lan};

/// The size of an entry for a set of RDMA queues.
const RDMA_ENTRY: usize = 24;

pub fn add(
    buffer: &mut [u8],
    scheduler: &mut Scheduler,
    lan: &mut Lan,
    env: &mut Env,
) -> Checked<u16> {
    let Group { parent, count } = parse(buffer)?;
    for entry in entries(buffer, Group::SIZE, count, TransmitQueue::SIZE)? {
        let queue = within("queue", parse::<Leaf>(entry)?.queue.into(), 0..=QUEUES - 1)?;
        if lan.is_enabled(Direction::Transmit, queue) {
            return Err(Refusal::wrong_state(format_args!(
                "transmit queue {queue} exists already"
            )));
        }
        if !scheduler.add_leaf(parent, 0, entry)? {
            return Ok(ENOSPC);
        }
        let TransmitQueue { base, entries } = parse(entry)?;
        lan.start_transmit(queue, base, entries, None, env)?;
    }
    Ok(0)
}

pub fn add_rdma(buffer: &mut [u8], scheduler: &mut Scheduler) -> Checked<u16> {
    let Group { parent, count } = parse(buffer)?;
    for entry in entries(buffer, Group::SIZE, count, RDMA_ENTRY)? {
        if !scheduler.add_leaf(parent, RDMA_QUEUES, entry)? {
            return Ok(ENOSPC);
        }
    }
    Ok(0)
}

/// After a reset the driver removes queues that the card has forgotten, so that is no error.
pub fn remove(
    descriptor: &[u8],
    buffer: &mut [u8],
    scheduler: &mut Scheduler,
    lan: &mut Lan,
) -> Checked {
    let mut start = 0;
    for _ in 0..parse::<ListCount>(descriptor)?.count {
        let QueueList { count } = parse(buffer.get(start..).unwrap_or_default())?;
        for entry in entries(buffer, start + QueueList::SIZE, count, Number::SIZE)? {
            let Number { number } = parse(entry)?;
            scheduler.remove_leaf(number);
            if usize::from(number) < QUEUES {
                lan.stop(Direction::Transmit, number.into());
            }
        }
        start += (QueueList::SIZE + count * Number::SIZE).next_multiple_of(4);
    }
    Ok(())
}
