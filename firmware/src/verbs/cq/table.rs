//! A card's completion queues, and the messages that must not overtake their entries.

use super::{Arm, Item, MAX_BACKLOG};
use crate::gate::{Raw, ViolationKind};
use crate::lane::Lane;
use crate::layout::Scalar;
use crate::state::{CqState, NodeState};
use crate::{Env, Map, QpId};
use std::collections::{BTreeSet, VecDeque};
use std::fmt::Display;
use std::hash::Hash;

/// A card's side of one CQ: its ring in guest memory, and whatever else the card keeps for it.
pub trait CqRing {
    /// How the card numbers its CQs.
    type Id: Copy + Ord + Hash + Display + Scalar;
    /// What the card makes wait behind completions, such as the reply to a teardown.
    type Message;

    /// How many entries the ring has.
    fn size(&self) -> u32;
    /// Called before [`CqRing::room`], for a ring whose consumer keeps its index in guest memory.
    fn refresh(&mut self, _env: &mut Env) {}
    /// What becomes of the next entry.
    fn room(&self) -> Room;
    /// Puts an entry into guest memory.
    fn write(&mut self, entry: Vec<u8>, env: &mut Env);
    /// The QP that an entry belongs to.
    fn qp_of(entry: &[u8]) -> Option<QpId>;
}

/// What a ring does with its next entry. All but `Free` mean that it is full, which is a violation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// It is written.
    Free,
    /// It waits until the driver has made room, and the card calls [`CqTable::wake`].
    Wait,
    /// It is written all the same.
    Overwrite,
    /// It is lost.
    Lose,
}

/// A message that waits behind each of some CQs in turn.
pub struct Follower<R: CqRing> {
    /// The CQs that it has yet to pass, last first.
    pub behind: Vec<R::Id>,
    /// The QP whose end it tells of. Completions of that QP which still wait for room are dropped.
    pub ends: Option<QpId>,
    /// What [`CqEvent::Passed`] gives back.
    pub message: R::Message,
}

/// What a card must act on while its CQs are written.
#[non_exhaustive]
pub enum CqEvent<'a, R: CqRing> {
    /// An entry has been written that the consumer was armed for. The CQ is armed no longer.
    Notify(R::Id, &'a mut R),
    /// A completion has found the ring full, for the first time.
    Overflowed(R::Id, &'a mut R),
    /// A destroyed CQ has nothing left at the gate, and is gone.
    Removed(R),
    /// A follower has passed all its CQs.
    Passed(R::Message),
}

/// One completion queue.
pub struct Cq<R: CqRing> {
    /// The card's side of it.
    pub ring: R,
    /// Which completions the consumer wants to be told of.
    pub arm: Arm,
    lane: Lane<Item<Follower<R>>>,
    /// Entries that have passed the gate and wait for room, and whether each is urgent.
    backlog: VecDeque<(Raw, bool)>,
    overflowed: bool,
    /// The driver has destroyed it. It stays until the gate has let go of its entries.
    destroyed: bool,
}

impl<R: CqRing> Cq<R> {
    /// How many completions and followers are not in the ring yet.
    pub fn waiting(&self) -> usize {
        self.lane.len() + self.backlog.len()
    }

    /// Whether something has yet to pass the gate.
    fn is_held(&self) -> bool {
        !self.lane.is_empty()
    }

    /// Passes what it can through the gate, and returns the followers whose turn has come.
    fn cross(&mut self, env: &mut Env) -> Vec<Follower<R>> {
        let mut followers = Vec::new();
        while let Some(item) = self.lane.pop(env) {
            match item {
                Item::Entry(entry, urgent) => self.backlog.push_back((entry, urgent)),
                Item::Behind(follower) => followers.push(follower),
            }
        }
        followers
    }

    fn write_backlog(&mut self, id: R::Id, env: &mut Env, act: &mut impl FnMut(CqEvent<R>)) {
        while !self.backlog.is_empty() {
            self.ring.refresh(env);
            let room = self.ring.room();
            if room != Room::Free && !self.overflowed {
                self.overflowed = true;
                let text = format_args!("CQ {id} is full, and has another completion");
                env.gate.violation(ViolationKind::CqOverflow, text);
                if !self.destroyed {
                    act(CqEvent::Overflowed(id, &mut self.ring));
                }
            }
            if room == Room::Wait {
                return;
            }
            if let Some((entry, urgent)) = self.backlog.pop_front()
                && room != Room::Lose
            {
                self.ring.write(entry.bytes, env);
                if self.arm == Arm::Any || self.arm == Arm::Solicited && urgent {
                    self.arm = Arm::Off;
                    act(CqEvent::Notify(id, &mut self.ring));
                }
            }
        }
    }
}

/// All the CQs of a card.
///
/// A driver frees what its completions point at as soon as it hears that a QP or a CQ has ended.
/// So such a message is a [`Follower`]: it waits until the gate has let go of every completion
/// that was made before it. It does not wait for room in a ring, which may never come.
pub struct CqTable<R: CqRing> {
    cqs: Map<R::Id, Cq<R>>,
    /// Those with something to write.
    busy: BTreeSet<R::Id>,
    /// Those that wait for the gate.
    held: BTreeSet<R::Id>,
}

impl<R: CqRing> Default for CqTable<R> {
    fn default() -> Self {
        CqTable { cqs: Map::default(), busy: BTreeSet::new(), held: BTreeSet::new() }
    }
}

impl<R: CqRing> CqTable<R> {
    /// Makes a CQ, under an id that the table does not [contain](Self::contains).
    pub fn create(&mut self, id: R::Id, ring: R) {
        let cq = Cq {
            ring,
            arm: Arm::Off,
            lane: Lane::default(),
            backlog: VecDeque::new(),
            overflowed: false,
            destroyed: false,
        };
        self.cqs.insert(id, cq);
    }

    /// The CQ takes no more completions, and goes once the gate has let go of those that it has.
    pub fn destroy(&mut self, id: R::Id) {
        if let Some(cq) = self.cqs.get_mut(&id) {
            cq.destroyed = true;
            self.busy.insert(id);
        }
    }

    /// Removes every CQ at once, the newest first, with all that waits in it.
    pub fn drain(&mut self) -> impl Iterator<Item = R> + use<R> {
        std::mem::take(self).cqs.into_values().rev().map(|cq| cq.ring)
    }

    /// Whether `id` is taken, if only by a destroyed CQ that has not gone yet.
    pub fn contains(&self, id: R::Id) -> bool {
        self.cqs.contains_key(&id)
    }

    /// How many ids are taken.
    pub fn count(&self) -> usize {
        self.cqs.len()
    }

    /// A CQ, even a destroyed one that has not gone yet.
    pub fn get_mut(&mut self, id: R::Id) -> Option<&mut Cq<R>> {
        self.cqs.get_mut(&id)
    }

    /// A CQ that the driver has not destroyed.
    pub fn live(&mut self, id: R::Id) -> Option<&mut Cq<R>> {
        self.cqs.get_mut(&id).filter(|cq| !cq.destroyed)
    }

    /// The CQs that the driver has not destroyed.
    pub fn all_live(&self) -> impl Iterator<Item = (R::Id, &R)> {
        self.cqs.iter().filter(|(_, cq)| !cq.destroyed).map(|(id, cq)| (*id, &cq.ring))
    }

    /// Adds a completion to a live CQ, and returns that CQ.
    /// An `urgent` one wakes a consumer that is armed for solicited completions.
    pub fn push(&mut self, id: R::Id, entry: Raw, urgent: bool) -> Option<&mut Cq<R>> {
        let cq = self.cqs.get_mut(&id).filter(|cq| !cq.destroyed)?;
        if cq.waiting() < MAX_BACKLOG {
            cq.lane.push(Item::Entry(entry, urgent));
        }
        self.busy.insert(id);
        Some(cq)
    }

    /// Puts `follower` behind its CQs. Its message comes straight back if none of them exists.
    #[must_use]
    pub fn follow(&mut self, mut follower: Follower<R>) -> Option<R::Message> {
        while let Some(id) = follower.behind.pop() {
            if let Some(cq) = self.cqs.get_mut(&id) {
                cq.lane.push(Item::Behind(follower));
                self.busy.insert(id);
                return None;
            }
        }
        Some(follower.message)
    }

    /// Puts `message` behind those of `cqs` that have something at the gate.
    /// It comes straight back if none has, and so keeps its place among the card's other messages.
    #[must_use]
    pub fn follow_held(&mut self, cqs: &[R::Id], message: R::Message) -> Option<R::Message> {
        let mut behind = cqs.to_vec();
        behind.retain(|id| self.cqs.get(id).is_some_and(Cq::is_held));
        self.follow(Follower { behind, ends: None, message })
    }

    /// The driver has made room in a CQ.
    pub fn wake(&mut self, id: R::Id) {
        self.busy.insert(id);
    }

    /// The gate has opened or released a message.
    pub fn retry_held(&mut self) {
        self.busy.append(&mut self.held);
    }

    /// Whether [`CqTable::write`] has something to do.
    pub fn has_work(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Writes every completion that the gate passes, and calls `act` with what follows from that.
    pub fn write(&mut self, env: &mut Env, mut act: impl FnMut(CqEvent<R>)) {
        while let Some(id) = self.busy.pop_first() {
            let Some(cq) = self.cqs.get_mut(&id) else { continue };
            let followers = cq.cross(env);
            cq.write_backlog(id, env, &mut act);
            for qp in followers.iter().filter_map(|follower| follower.ends) {
                cq.backlog.retain(|(entry, _)| R::qp_of(&entry.bytes) != Some(qp));
            }
            if cq.is_held() {
                self.held.insert(id);
            } else if cq.destroyed
                && let Some(cq) = self.cqs.swap_remove(&id)
            {
                act(CqEvent::Removed(cq.ring));
            }
            for follower in followers {
                if let Some(message) = self.follow(follower) {
                    act(CqEvent::Passed(message));
                }
            }
        }
    }

    /// Puts every CQ into `state`.
    pub fn describe(&self, state: &mut NodeState) {
        let describe = |(id, cq): (&R::Id, &Cq<R>)| CqState {
            id: id.to_bits() as u32,
            size: cq.ring.size(),
            armed: cq.arm != Arm::Off,
            waiting: cq.waiting(),
        };
        state.cqs = self.cqs.iter().map(describe).collect();
    }

    /// The completions that the driver waits for, and why.
    pub fn owed(&self) -> impl Iterator<Item = String> {
        self.cqs.iter().filter(|(_, cq)| cq.waiting() > 0).map(|(id, cq)| {
            let why = if cq.is_held() { "a fault holds one" } else { "it is full" };
            format!("completions for CQ {id} wait: {why}")
        })
    }
}
