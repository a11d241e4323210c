//! Follows a guest's uninterruptible tasks from scan to scan.

use super::outcome::Task;
use firmware::time::Time;
use std::time::Duration;

struct Sleeper {
    task: Task,
    /// The first scan that found it in this place.
    here_since: Time,
    /// The first scan since which it has not run.
    still_since: Time,
}

/// Those of the last scan.
#[derive(Default)]
pub struct Sleepers {
    all: Vec<Sleeper>,
    scanned_at: Time,
}

impl Sleepers {
    /// Takes the `tasks` of a scan that has ended `now`.
    pub fn update(&mut self, tasks: &[Task], now: Time) {
        let follow = |task: &Task| {
            let before = self.all.iter().find(|sleeper| sleeper.task.waits_as(task));
            let still = before.filter(|sleeper| sleeper.task.sleeps == task.sleeps);
            Sleeper {
                task: task.clone(),
                here_since: before.map_or(now, |sleeper| sleeper.here_since),
                still_since: still.map_or(now, |sleeper| sleeper.still_since),
            }
        };
        self.all = tasks.iter().filter(|task| task.state == 'D').map(follow).collect();
        self.scanned_at = now;
    }

    /// Those that have not run for `span`. One that does its I/O is asleep in most scans too.
    pub fn still_for(&self, span: Duration) -> Vec<Task> {
        let old =
            self.all.iter().filter(|sleeper| self.scanned_at.since(sleeper.still_since) >= span);
        old.map(|sleeper| sleeper.task.clone()).collect()
    }

    /// Since when `task` has been where it is, if it is still there.
    pub fn since(&self, task: &Task) -> Option<Time> {
        self.all
            .iter()
            .find(|sleeper| sleeper.task.waits_as(task))
            .map(|sleeper| sleeper.here_since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_has_run_between_two_scans_is_not_still() {
        let at = |seconds| Time::ZERO + Duration::from_secs(seconds);
        let task = |thread, sleeps| Task { sleeps, ..Task::new(thread, "dd", 'D', Vec::new()) };
        let mut sleepers = Sleepers::default();
        sleepers.update(&[task(1, 7), task(2, 7), task(3, 7)], at(0));
        sleepers.update(&[task(1, 7), task(2, 8), task(4, 7)], at(5));
        let still = sleepers.still_for(Duration::from_secs(5));
        assert_eq!(Vec::from_iter(still.iter().map(|task| task.thread)), [1]);
        assert_eq!([2, 3].map(|thread| sleepers.since(&task(thread, 0))), [Some(at(0)), None]);
    }
}
