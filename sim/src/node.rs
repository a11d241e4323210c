//! What a card and a built-in peer have in common.

use firmware::Env;
use firmware::net::Frame;
use firmware::state::NodeState;
use firmware::time::Time;
use firmware::transport::Transport;

/// A station that does work of its own.
///
/// Hand it inputs, then call [`Node::poll`]. Call that again at [`Node::deadline`], and after
/// [`Node::retry_held`] or a change through [`Node::transport`]. Each method is as in [`card::Card`].
pub trait Node {
    fn receive(&mut self, frame: &Frame, env: &mut Env);
    fn poll(&mut self, env: &mut Env);
    fn deadline(&mut self) -> Option<Time>;
    fn retry_held(&mut self);
    fn transport(&mut self) -> &mut dyn Transport;
    fn state(&mut self, now: Time) -> NodeState;
}
