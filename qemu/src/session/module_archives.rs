//! Sends a running guest the modules that it asks for.

use crate::machine::{Machine, SharedBuffer};
use error::Result;
use setup::Image;
use setup::agent::GuestCommand;
use std::collections::{BTreeSet, VecDeque};

/// Of the requests that a guest has outstanding.
const MAX_WAITING: usize = 4096;

/// The answer to one request.
struct ModuleArchive {
    /// The mark that ends the guest's wait.
    mark: String,
    /// Empty if there is no such module.
    archive: Vec<u8>,
    /// How many bytes of it have been put into the shared buffer.
    sent: usize,
}

/// What is on its way to a guest.
#[derive(Default)]
pub struct ModuleArchives {
    /// The modules that it has, or will have once the queue is empty.
    modules: BTreeSet<String>,
    queue: VecDeque<ModuleArchive>,
    /// The guest has not taken the last piece yet.
    pub is_in_buffer: bool,
    /// The shared buffer is needed for something else.
    pub is_held: bool,
}

impl ModuleArchives {
    /// Makes the answer to a request for the module or alias `name`, from a guest of this `image`.
    pub fn add(&mut self, name: &str, image: &Image) -> Result<()> {
        if self.queue.len() < MAX_WAITING {
            self.modules.extend(image.modules.iter().map(|(name, _)| name.clone()));
            let archive = image.catalog.archive_for(name, &mut self.modules)?.unwrap_or_default();
            self.queue.push_back(ModuleArchive {
                mark: format!("@module-{name}"),
                archive,
                sent: 0,
            });
        }
        Ok(())
    }

    /// Sends what there is room for.
    pub fn send(&mut self, machine: &mut Machine, buffer: &SharedBuffer) -> Result<()> {
        while !self.is_in_buffer
            && !self.is_held
            && let Some(next) = self.queue.front_mut()
        {
            let rest = &next.archive[next.sent..];
            if rest.is_empty() {
                machine.tell(&GuestCommand::Mark(next.mark.clone()));
                self.queue.pop_front();
                continue;
            }
            let piece = &rest[..rest.len().min(SharedBuffer::SIZE)];
            buffer.write(&machine.ram, piece)?;
            machine.tell(if piece.len() < rest.len() {
                &GuestCommand::Piece
            } else {
                &GuestCommand::Modules
            });
            next.sent += piece.len();
            self.is_in_buffer = true;
        }
        Ok(())
    }
}
