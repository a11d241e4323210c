//! Carries what comes from outside into the world: the cards' requests, and frames.

use crate::files::{self, Destination, Files};
use crate::poller::{Poller, Source, first_readable};
use crate::ports::{Cable, Notice, Port, Ports};
use crate::socket::DeviceSocket;
use crate::truncation::{self, SHRUNK};
use error::{Context, Error, Result};
use firmware::time::Time;
use pci::vfio_user::{Closed, Request, Server};
use sim::recording::{Prologue, Recorder};
use sim::{Input, NodeId, Spec, World};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// More writable memory than this without a descriptor is the guest's RAM.
const LARGEST_ROM: u64 = 32 << 20;
const LOW_MEMORY: usize = 640 << 10;
/// How long what was written may stay in our buffers.
const FLUSH_INTERVAL: Duration = Duration::from_millis(250);

/// All that a world is connected to.
pub(crate) struct Wiring {
    pub ports: Ports,
    pub poller: Poller,
    recorder: Option<Recorder<File>>,
    /// When the files are to be flushed, if they have had something since the last time.
    pub flush_due: Option<Time>,
}

impl Wiring {
    pub fn new(spec: &Spec, destination: Option<&Destination>) -> Result<Wiring> {
        let (files, recorder) =
            destination.map(|destination| Files::create(destination, spec)).transpose()?.unzip();
        let all = spec.nodes.iter().map(|_| Port::default()).collect();
        Ok(Wiring {
            ports: Ports { all, files, ..Ports::default() },
            poller: Poller::new()?,
            recorder,
            flush_due: None,
        })
    }

    pub fn input(&mut self, world: &mut World, input: Input) {
        match &mut self.recorder {
            Some(recorder) => {
                recorder.handle(world, input, &mut self.ports);
                self.flush_due.get_or_insert(world.now() + FLUSH_INTERVAL);
            }
            None => world.handle(input, &mut self.ports),
        }
    }

    /// Records a world that has no files, from before its first input.
    pub fn record(&mut self, spec: &Spec, file: File) -> Result<()> {
        self.recorder = Some(Recorder::new(file, spec, u64::MAX).machine("begin a recording")?);
        Ok(())
    }

    /// Returns whether the cards did what they had done.
    pub fn perform(&mut self, world: &mut World, prologues: &[&Prologue]) -> bool {
        Prologue::perform(prologues, &mut self.ports, |input, outside| match &mut self.recorder {
            Some(recorder) => recorder.handle(world, input, outside),
            None => world.handle(input, outside),
        })
    }

    /// Serves the cards of `nodes` and nothing else, until `awaited` is readable or `patience` has
    /// passed in silence. Returns whether it is readable.
    pub fn serve_until(
        &mut self,
        world: &mut World,
        nodes: &[NodeId],
        awaited: BorrowedFd,
        patience: Duration,
    ) -> Result<bool> {
        loop {
            let mut served = Vec::new();
            let mut descriptors = Vec::new();
            for &node in nodes {
                descriptors.push(match &self.ports.all[node] {
                    Port { server: Some(server), .. } => server.as_fd(),
                    Port { listener: Some(socket), .. } => socket.listener.as_fd(),
                    _ => continue,
                });
                served.push(node);
            }
            descriptors.push(awaited);
            let Some(place) = first_readable(&descriptors, patience) else { return Ok(false) };
            match served.get(place) {
                Some(&node) if self.ports.all[node].server.is_some() => _ = self.serve(world, node),
                Some(&node) => self.accept(world, node)?,
                None => return Ok(true),
            }
        }
    }

    pub fn notify(&mut self, notice: Notice) {
        self.ports.notices.push_back(notice);
    }

    pub fn has_notices(&self) -> bool {
        !self.ports.notices.is_empty()
    }

    pub fn plug(&mut self, node: NodeId, cable: Box<dyn Cable>) -> Result<()> {
        self.poller.add(cable.descriptor(), Source::Cable(node))?;
        self.ports.all[node].cable = Some(cable);
        Ok(())
    }

    pub fn take_frames(&mut self, world: &mut World, node: NodeId) {
        let Some(cable) = &mut self.ports.all[node].cable else { return };
        match cable.receive() {
            Ok(frames) => {
                // The other side may have more, which had found no room.
                self.ports.all[node].is_stirred = true;
                for bytes in frames {
                    self.input(world, Input::Frame { node, bytes });
                }
            }
            Err(why) => {
                self.poller.remove(Source::Cable(node));
                self.ports.all[node].cable = None;
                self.notify(Notice::Detached(node, Some(why)));
            }
        }
    }

    /// Ends the burst of frames on each cable that has had some.
    pub fn flush_cables(&mut self) {
        while let Some(node) = self.ports.unflushed.pop() {
            let port = &mut self.ports.all[node];
            if let Some(cable) = &mut port.cable {
                port.is_stirred |= cable.flush();
            }
        }
    }

    pub fn listen(&mut self, node: NodeId, socket: DeviceSocket) -> Result<()> {
        self.poller.add(&socket.listener, Source::Listener(node))?;
        self.ports.all[node].listener = Some(socket);
        Ok(())
    }

    pub fn accept(&mut self, world: &World, node: NodeId) -> Result<()> {
        let port = &self.ports.all[node];
        match port.listener.as_ref().and_then(DeviceSocket::accept) {
            Some(socket) if port.server.is_none() => self.attach(world, node, socket)?,
            Some(_) => self.notify(Notice::Warning(
                node,
                "a second client is refused: the card is in use".into(),
            )),
            None => {}
        }
        Ok(())
    }

    pub fn attach(&mut self, world: &World, node: NodeId, socket: UnixStream) -> Result<()> {
        let model = world.spec().nodes[node]
            .model()
            .ok_or_else(|| Error::Input("this node has no card".into()))?;
        // Memory on huge pages cannot be sealed, and is mapped all the same.
        truncation::survive();
        let server = Server::new(socket, model.function).machine("use the vfio-user socket")?;
        self.poller.add(&server, Source::Client(node))?;
        self.ports.all[node].server = Some(server);
        self.notify(Notice::Attached(node));
        Ok(())
    }

    /// Answers what a card's client has sent, and resets the card if the client has gone.
    /// Returns how many of the requests were for the card itself.
    pub fn serve(&mut self, world: &mut World, node: NodeId) -> usize {
        self.serve_requests(world, node).unwrap_or_else(|closed| {
            self.detach(world, node, closed);
            0
        })
    }

    fn detach(&mut self, world: &mut World, node: NodeId, closed: Closed) {
        if let Some(server) = self.ports.all[node].server.take() {
            self.poller.remove(Source::Client(node));
            if server.dma.has_shrunk() {
                self.notify(Notice::Warning(node, SHRUNK.into()));
            }
            self.input(world, Input::Reset { node });
        }
        let why = match closed {
            Closed::Broken(why) => Some(format!("the vfio-user client is cut off: {why}")),
            Closed::ByClient => None,
        };
        self.ports.all[node].checked = false;
        self.notify(Notice::Detached(node, why));
    }

    /// Takes away all that a node is connected to, and resets its card.
    pub fn disconnect(&mut self, world: &mut World, node: NodeId) {
        for source in [Source::Client(node), Source::Listener(node), Source::Cable(node)] {
            self.poller.remove(source);
        }
        self.ports.all[node] = Port::default();
        self.input(world, Input::Reset { node });
    }

    fn server(&mut self, node: NodeId) -> std::result::Result<&mut Server, Closed> {
        self.ports.all[node].server.as_mut().ok_or(Closed::ByClient)
    }

    fn serve_requests(
        &mut self,
        world: &mut World,
        node: NodeId,
    ) -> std::result::Result<usize, Closed> {
        let mut count = 0;
        self.server(node)?.fill()?;
        while let Some(request) = self.server(node)?.next_request()? {
            if let Some(stand_in) = &mut self.ports.all[node].stand_in {
                let read = stand_in.answer(request);
                self.server(node)?.complete(&read)?;
                continue;
            }
            if matches!(request, Request::Write { space: pci::Space::Bar(_), .. }) {
                self.check_sharing(world, node);
            }
            let input = match request {
                Request::Read { space, offset, len } => Input::Read { node, space, offset, len },
                Request::Write { space, offset, bytes } => {
                    Input::Write { node, space, offset, bytes }
                }
                Request::Reset => Input::Reset { node },
            };
            self.input(world, input);
            let read = std::mem::take(&mut self.ports.read);
            self.server(node)?.complete(&read)?;
            count += 1;
        }
        if self.server(node)?.unshared > LARGEST_ROM {
            self.check_sharing(world, node);
        }
        Ok(count)
    }

    /// Memory that is not shared comes without a descriptor, or with that of a file which the guest's writes never reach.
    /// By the time a driver runs, a PC's low memory is not all zeros.
    fn check_sharing(&mut self, world: &mut World, node: NodeId) {
        let port = &mut self.ports.all[node];
        let Some(server) = &port.server else { return };
        if port.checked {
            return;
        }
        port.checked = true;
        let mut low = vec![0; LOW_MEMORY];
        let is_blank = server.dma.read(0, &mut low).is_some() && low.iter().all(|byte| *byte == 0);
        let shared = server.unshared <= LARGEST_ROM && !is_blank;
        if !shared {
            let advice = "the guest's memory is not shared, so the card cannot reach it. Start QEMU with \
                          `-object memory-backend-memfd,id=ram,size=SIZE,share=on -machine memory-backend=ram`";
            self.notify(Notice::Warning(node, advice.into()));
        }
        self.input(world, Input::MemoryShared { node, shared });
    }

    /// The trace and the capture, whose bytes do not depend on when they are flushed.
    pub fn flush_trace(&mut self) {
        if let Some(files) = &mut self.ports.files {
            files.flush();
        }
    }

    /// Says which files are cut short.
    pub fn flush_files(&mut self) -> Vec<files::CutFile> {
        self.flush_due = None;
        if let Some(recorder) = &mut self.recorder {
            recorder.flush();
        }
        self.ports.files.as_mut().map(Files::flush).unwrap_or_default()
    }

    pub fn close_files(&mut self) -> Vec<files::CutFile> {
        let mut cut = self.flush_files();
        if let Some(mut recorder) = self.recorder.take() {
            recorder.finish();
            cut.extend(recorder.cut.map(|why| files::CutFile::new(files::RECORDING, &why)));
        }
        self.ports.files = None;
        cut
    }
}
