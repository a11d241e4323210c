//! The vfio-user server, against messages made by hand and against another implementation's client.

mod dma;
mod interrupts;
mod messages;
mod other_client;
mod rig;
