//! Finds the threads that run in the kernel for ever, though no program gives them work.

use super::guest::Guest;
use super::outcome::Task;
use sim::NodeId;

/// The threads that were running in each scan so far, each with its node. `None` before the first.
#[derive(Default)]
pub struct Spinning(Option<Vec<(NodeId, Task)>>);

impl Spinning {
    /// Takes the guests' last scan.
    pub fn update(&mut self, guests: &[Guest]) {
        let mut running = Vec::new();
        for guest in guests {
            for task in &guest.tasks {
                if !task.is_of_kernel && !guest.was_killed {
                    // A program that is still alive may keep any guest's kernel busy.
                    return self.0 = Some(Vec::new());
                }
                if task.state == 'R' {
                    running.push((guest.spec.node(), task.clone()));
                }
            }
        }
        if let Some(before) = &self.0 {
            running.retain(|(node, task)| {
                before.iter().any(|(other_node, other)| other_node == node && other.waits_as(task))
            });
        }
        self.0 = Some(running);
    }

    pub fn tasks(&self) -> &[(NodeId, Task)] {
        self.0.as_deref().unwrap_or_default()
    }
}
