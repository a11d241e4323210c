//! Serves each card to its vfio-user client.

use crate::truncation::SHRUNK;
use crate::{DOOR, DeviceSocket, Live, Notice, Ports, SERVER, token};
use error::{Context, Error, Result};
use pci::vfio_user::{Closed, Request, Server};
use sim::Input;
use std::os::unix::net::UnixStream;

/// More writable memory than this without a descriptor is the guest's RAM.
const LARGEST_ROM: u64 = 32 << 20;
const LOW_MEMORY: usize = 640 << 10;

impl Live {
    /// Serves a card to whoever comes through `door`, one after another.
    pub fn open(&mut self, node: usize, door: DeviceSocket) -> Result<()> {
        self.poller.add(&door.listener, token(DOOR, node))?;
        self.ports.all[node].door = Some(door);
        Ok(())
    }

    pub fn attach(&mut self, node: usize, socket: UnixStream) -> Result<()> {
        let model = self.world.spec().nodes[node]
            .model()
            .ok_or_else(|| Error::Input("this node has no card".into()))?;
        let server = Server::new(socket, model.function).machine("use the vfio-user socket")?;
        self.poller.add(&server, token(SERVER, node))?;
        self.ports.all[node].server = Some(server);
        self.ports.notices.push_back(Notice::Attached(node));
        Ok(())
    }

    pub(crate) fn admit(&mut self, node: usize) -> Result<()> {
        let port = &self.ports.all[node];
        match port.door.as_ref().and_then(DeviceSocket::accept) {
            Some(socket) if port.server.is_none() => self.attach(node, socket)?,
            Some(_) => self.ports.notices.push_back(Notice::Warning(
                node,
                "a second client is refused: the card is in use".into(),
            )),
            None => {}
        }
        Ok(())
    }

    pub(crate) fn serve(&mut self, node: usize) {
        let Err(closed) = self.serve_requests(node) else { return };
        if let Some(server) = self.ports.all[node].server.take() {
            self.poller.remove(&server);
            let shrunk = server.dma.has_shrunk().then(|| Notice::Warning(node, SHRUNK.into()));
            self.ports.notices.extend(shrunk);
            self.input(Input::Reset { node });
        }
        let why = if let Closed::Broken(why) = closed {
            Some(format!("the vfio-user client is cut off: {why}"))
        } else {
            None
        };
        self.ports.all[node].checked = false;
        self.ports.notices.push_back(Notice::Detached(node, why));
    }

    fn serve_requests(&mut self, node: usize) -> std::result::Result<(), Closed> {
        fn server(ports: &mut Ports, node: usize) -> std::result::Result<&mut Server, Closed> {
            ports.all[node].server.as_mut().ok_or(Closed::ByClient)
        }
        server(&mut self.ports, node)?.fill()?;
        while let Some(request) = server(&mut self.ports, node)?.next_request()? {
            if matches!(request, Request::Write { space: pci::Space::Bar(_), .. }) {
                self.check_sharing(node);
            }
            self.input(match request {
                Request::Read { space, offset, len } => Input::Read { node, space, offset, len },
                Request::Write { space, offset, bytes } => {
                    Input::Write { node, space, offset, bytes }
                }
                Request::Reset => Input::Reset { node },
            });
            let read = std::mem::take(&mut self.ports.read);
            server(&mut self.ports, node)?.complete(&read)?;
        }
        if server(&mut self.ports, node)?.unshared > LARGEST_ROM {
            self.check_sharing(node);
        }
        Ok(())
    }

    /// Memory that is not shared comes without a descriptor, or with that of a file which the guest's writes never reach.
    /// By the time a driver runs, a PC's low memory is not all zeros.
    fn check_sharing(&mut self, node: usize) {
        let port = &mut self.ports.all[node];
        let Some(server) =
            port.server.as_ref().filter(|_| !std::mem::replace(&mut port.checked, true))
        else {
            return;
        };
        let mut low = vec![0; LOW_MEMORY];
        if server.unshared > LARGEST_ROM
            || server.dma.read(0, &mut low).is_some() && low.iter().all(|byte| *byte == 0)
        {
            let advice = "the guest's memory is not shared, so the card cannot reach it. Start QEMU with \
                          `-object memory-backend-memfd,id=ram,size=SIZE,share=on -machine memory-backend=ram`";
            self.ports.notices.push_back(Notice::Warning(node, advice.into()));
        }
    }
}
