//! A saved guest: its memory, QEMU's devices, its cards' recording, and all that it has said.
//!
//! The file is the guest's memory, the devices, the recording and a table of contents in JSON. Its
//! last 20 bytes are where the devices and the table begin, and the CRC32C of all from the devices on.
//! Only the release that has written a snapshot reads it.

mod function;
mod memory;

use crate::machine::{Controls, Machine, Ram, SharedBuffer};
use error::{Context, Error, Result};
use firmware::crc::crc32c;
use function::Writes;
use live::Live;
use memory::SavedPages;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use setup::GuestSpec;
use setup::process::memory_file;
use sim::Models;
use sim::recording::Prologue;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;

const TAIL: usize = 20;
/// Of all but the memory.
const MAX_REST: u64 = 256 << 20;

/// The lines that a guest has sent while it came up.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Transcript {
    pub console: Vec<String>,
    pub agent: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    pages: SavedPages,
    /// The length of the devices' part.
    devices: usize,
    function: Writes,
    buffer: SharedBuffer,
    transcript: Transcript,
}

pub struct Snapshot {
    pub file: File,
    pub prologue: Prologue,
    contents: Contents,
    devices: Vec<u8>,
}

/// What QEMU has saved of a stopped guest.
pub struct Stopped {
    devices: Vec<u8>,
    function: Writes,
}

/// Has QEMU save or load its devices, by `command`. It leaves the guest's memory to us.
fn migrate(command: &str, controls: &mut Controls) -> Result<()> {
    let on = |name| json!({ "capability": name, "state": true });
    let capabilities = json!({ "capabilities": [on("x-ignore-shared"), on("events")] });
    controls.execute("migrate-set-capabilities", capabilities)?;
    // A virtio-net device would announce itself.
    controls.execute("migrate-set-parameters", json!({ "announce-rounds": 0 }))?;
    let uri = format!("file:{}", controls.machine.devices_path());
    controls.execute(command, json!({ "uri": uri }))?;
    let has = |event: &Value, status: &str| event["data"]["status"] == status;
    let end = controls.await_message(|event| has(event, "completed") || has(event, "failed"))?;
    if has(&end, "failed") {
        return Err(Error::Machine(format!("QEMU's `{command}` has failed")));
    }
    Ok(())
}

impl Stopped {
    /// Stops a guest that is at rest. `None` if an interrupt got in the way: then the guest runs on.
    pub fn stop(
        guest: &GuestSpec,
        machine: &mut Machine,
        live: &mut Live,
    ) -> Result<Option<Stopped>> {
        let count = |live: &Live| guest.nodes().map(|node| live.interrupts(node)).sum::<u64>();
        let interrupts = count(live);
        let in_lockstep = live.lockstep().map(|lockstep| lockstep.release()).is_some();
        let mut controls = Controls::open(machine, live)?;
        controls.execute("stop", json!({}))?;
        // Its reads also bring in the guest's last writes.
        let function = Writes::of(guest.models().map(|model| model.function), &mut controls)?;
        let is_calm = guest.nodes().all(|node| controls.live.is_at_rest(node))
            && count(controls.live) == interrupts;
        if !is_calm && !in_lockstep {
            return controls.execute("cont", json!({})).map(|_| None);
        }
        migrate("migrate", &mut controls)?;
        let mut devices = Vec::new();
        (&machine.devices).read_to_end(&mut devices).machine("read QEMU's devices")?;
        Ok(Some(Stopped { devices, function }))
    }

    /// Writes the snapshot's file, which lives in memory.
    pub fn save(
        self,
        ram: &Ram,
        buffer: SharedBuffer,
        transcript: Transcript,
        recording: &[u8],
    ) -> io::Result<File> {
        let mut file = BufWriter::with_capacity(1 << 20, memory_file("snapshot")?);
        let pages = SavedPages::save(ram, &mut file)?;
        let start = file.stream_position()?;
        let Stopped { devices: mut rest, function } = self;
        let contents = Contents { pages, devices: rest.len(), function, buffer, transcript };
        rest.extend(recording);
        let table = rest.len() as u64;
        serde_json::to_writer(&mut rest, &contents)?;
        rest.extend([start, table].map(u64::to_le_bytes).as_flattened());
        rest.extend(crc32c(&rest).to_le_bytes());
        file.write_all(&rest)?;
        Ok(file.into_inner()?)
    }
}

impl Snapshot {
    /// Reads all but the memory. `None` if the file is damaged.
    pub fn open(file: File, guest: &GuestSpec, models: Models) -> Option<Snapshot> {
        let len = file.metadata().ok()?.len();
        let mut tail = [0; TAIL];
        file.read_exact_at(&mut tail, len.checked_sub(TAIL as u64)?).ok()?;
        let [start, table] = [0, 1].map(|word| u64::from_le_bytes(tail.as_chunks().0[word]));
        let mut rest = vec![0; len.checked_sub(start).filter(|rest| *rest <= MAX_REST)? as usize];
        file.read_exact_at(&mut rest, start).ok()?;
        let (checked, checksum) = rest.split_last_chunk()?;
        if crc32c(checked) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let (parts, table) =
            rest.get(..rest.len().checked_sub(TAIL)?)?.split_at_checked(table as usize)?;
        let contents: Contents = serde_json::from_slice(table).ok()?;
        let (devices, recording) = parts.split_at_checked(contents.devices)?;
        let prologue = Prologue::read(recording, guest.nodes().collect(), models)?;
        Some(Snapshot { file, prologue, contents, devices: devices.into() })
    }

    pub fn transcript(&self) -> &Transcript {
        &self.contents.transcript
    }

    pub fn buffer(&self) -> &SharedBuffer {
        &self.contents.buffer
    }

    /// Whether its memory is undamaged, which else shows only in a restore.
    pub fn is_whole(&self, mebibytes: u64) -> bool {
        Ram::new(mebibytes).is_ok_and(|ram| self.contents.pages.restore(&self.file, &ram).is_ok())
    }

    /// Loads the guest into a QEMU that waits for it, and leaves it stopped.
    pub fn restore(&self, machine: &mut Machine, live: &mut Live) -> Result<()> {
        machine.devices.write_all_at(&self.devices, 0).machine("write QEMU's devices")?;
        let ram = machine.ram.clone();
        std::thread::scope(|scope| {
            // While QEMU starts.
            let filling = scope.spawn(|| self.contents.pages.restore(&self.file, &ram));
            let mut controls = Controls::open(machine, live)?;
            filling.join().expect("a copy does not panic").machine("read a snapshot")?;
            migrate("migrate-incoming", &mut controls)?;
            self.contents.function.repeat(&mut controls)
        })
    }
}
