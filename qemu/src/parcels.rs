//! Sends a running guest the modules that it asks for.

use crate::machine::{Machine, Window};
use error::Result;
use setup::Image;
use std::collections::{BTreeSet, VecDeque};

/// Of the requests that a guest has outstanding.
const MAX_WAITING: usize = 4096;

/// The answer to one request.
struct Parcel {
    /// The mark that ends the guest's wait.
    mark: String,
    /// Empty if there is no such module.
    archive: Vec<u8>,
    /// How many bytes of it have been put into the window.
    sent: usize,
}

/// What is on its way to a guest.
#[derive(Default)]
pub struct Parcels {
    /// The modules that it has, or will have once the queue is empty.
    modules: BTreeSet<String>,
    queue: VecDeque<Parcel>,
    /// The guest has not taken the last piece yet.
    pub is_in_window: bool,
    /// The window is needed for something else.
    pub is_held: bool,
}

impl Parcels {
    /// Makes the answer to a request for the module or alias `name`, from a guest of this `image`.
    pub fn add(&mut self, name: &str, image: &Image) -> Result<()> {
        if self.queue.len() < MAX_WAITING {
            self.modules.extend(image.modules.iter().map(|(name, _)| name.clone()));
            let archive = image.catalog.parcel(name, &mut self.modules)?.unwrap_or_default();
            self.queue.push_back(Parcel { mark: format!("@module-{name}"), archive, sent: 0 });
        }
        Ok(())
    }

    /// Sends what there is room for.
    pub fn send(&mut self, machine: &mut Machine, window: &Window) -> Result<()> {
        while !self.is_in_window
            && !self.is_held
            && let Some(parcel) = self.queue.front_mut()
        {
            let rest = &parcel.archive[parcel.sent..];
            if rest.is_empty() {
                machine.tell(&format!("mark {}", parcel.mark));
                self.queue.pop_front();
                continue;
            }
            let piece = &rest[..rest.len().min(Window::SIZE)];
            window.write(&machine.ram, piece)?;
            machine.tell(if piece.len() < rest.len() { "piece" } else { "modules" });
            parcel.sent += piece.len();
            self.is_in_window = true;
        }
        Ok(())
    }
}
