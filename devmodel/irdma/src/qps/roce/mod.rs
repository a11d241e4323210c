//! The QPs of RoCEv2. The driver tells the card each one's peer as it moves the QP from state to state.

mod events;
mod moves;
mod requests;
