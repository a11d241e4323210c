//! The ids of a world's nodes.

use std::fmt;

/// A node, by its place in its world's `Spec`. It indexes any list that has an entry for each node.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct NodeId(pub usize);

impl NodeId {
    /// Each entry of such a list, with its node.
    pub fn each<T>(list: impl IntoIterator<Item = T>) -> impl Iterator<Item = (NodeId, T)> {
        (0..).map(NodeId).zip(list)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Lets an id index lists.
#[macro_export]
macro_rules! index_by {
    ($id:ty) => {
        $crate::index_by!($id, Vec<T>);
        $crate::index_by!($id, [T]);
    };
    ($id:ty, $list:ty) => {
        impl<T> std::ops::Index<$id> for $list {
            type Output = T;
            fn index(&self, id: $id) -> &T {
                &self[id.0]
            }
        }

        impl<T> std::ops::IndexMut<$id> for $list {
            fn index_mut(&mut self, id: $id) -> &mut T {
                &mut self[id.0]
            }
        }
    };
}
index_by!(NodeId);
