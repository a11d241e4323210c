//! Listening sockets.

use error::{Context, Error, Result};
use rustix::fs::{Mode, OFlags};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

/// A socket at which QEMU, or a debugger, connects.
pub struct DeviceSocket {
    pub listener: UnixListener,
    /// A file of ours, to remove at the end.
    path: Option<PathBuf>,
    /// What keeps a private socket's name alive.
    _anchor: Option<OwnedFd>,
}

impl DeviceSocket {
    fn new(listener: UnixListener) -> Result<DeviceSocket> {
        listener.set_nonblocking(true).machine("use the socket")?;
        Ok(DeviceSocket { listener, path: None, _anchor: None })
    }

    /// A socket that no file is left of, however we end, and the path at which this user's processes find it.
    /// Its file is removed at once, and stays reachable through our descriptor of it in `/proc`.
    pub fn private() -> Result<(DeviceSocket, String)> {
        let make = || -> std::io::Result<_> {
            let folder = std::env::temp_dir().join(format!(
                "rnicsim-{}",
                fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim()
            ));
            fs::DirBuilder::new().mode(0o700).create(&folder)?;
            let open =
                |path: &Path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            let made = open(&folder).map_err(std::io::Error::from).and_then(|handle| {
                // By way of the descriptor, as the folder's own path may be too long for a socket.
                let path = PathBuf::from(format!("/proc/self/fd/{}/socket", handle.as_raw_fd()));
                Ok((UnixListener::bind(&path)?, open(&path)?))
            });
            fs::remove_dir_all(folder)?;
            Ok((made?, fs::read_link("/proc/self")?))
        };
        let ((listener, anchor), process) =
            make().machine("make a socket in the temporary folder")?;
        let path = format!("/proc/{}/fd/{}", process.display(), anchor.as_raw_fd());
        let mut socket = DeviceSocket::new(listener)?;
        socket._anchor = Some(anchor);
        Ok((socket, path))
    }

    /// A socket that nobody listens on any more is replaced; anything else at `path` is left alone.
    pub fn at(path: &Path) -> Result<DeviceSocket> {
        if let Ok(old) = path.symlink_metadata() {
            if !old.file_type().is_socket() {
                return Err(Error::Input(format!(
                    "{} exists, and is not a socket",
                    path.display()
                )));
            }
            // A connect of the wrong type tells a live socket from a dead one without disturbing it.
            let probe = UnixDatagram::unbound().and_then(|probe| probe.connect(path));
            if !probe.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused) {
                return Err(Error::Input(format!(
                    "another program is listening on {}",
                    path.display()
                )));
            }
            log::warn!("Replacing the stale socket {}", path.display());
            fs::remove_file(path).input(format_args!("remove {}", path.display()))?;
        }
        let mut socket = DeviceSocket::new(
            UnixListener::bind(path).input(format_args!("listen on {}", path.display()))?,
        )?;
        socket.path = Some(path.into());
        Ok(socket)
    }

    pub(crate) fn accept(&self) -> Option<UnixStream> {
        self.listener.accept().ok().map(|(socket, _)| socket)
    }
}

impl Drop for DeviceSocket {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            let _ = fs::remove_file(path);
        }
    }
}

/// A socket that our parent left open for us.
pub enum Inherited {
    Listening(DeviceSocket),
    Connected(UnixStream),
}

impl Inherited {
    /// Takes the descriptor with this number.
    #[allow(unsafe_code)]
    pub fn take(number: i32) -> Result<Inherited> {
        let doing = format!("use descriptor {number}");
        let open = fs::metadata(format!("/proc/self/fd/{number}"))
            .map_err(|_| "it is not open")
            .input(&doing)?;
        if !open.file_type().is_socket() {
            return Err("it is not a socket").input(&doing);
        }
        // SAFETY: the descriptor is open, as was just seen, and nothing in this process closes it. It is only duplicated.
        let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) }
            .try_clone_to_owned()
            .input(&doing)?;
        let is_stream =
            rustix::net::sockopt::socket_type(&socket) == Ok(rustix::net::SocketType::STREAM);
        let is_unix =
            rustix::net::sockopt::socket_domain(&socket) == Ok(rustix::net::AddressFamily::UNIX);
        if !(is_stream && is_unix) {
            return Err("it is not a UNIX stream socket").input(&doing);
        }
        Ok(match rustix::net::sockopt::socket_acceptconn(&socket).input(&doing)? {
            true => Inherited::Listening(DeviceSocket::new(socket.into())?),
            false => Inherited::Connected(socket.into()),
        })
    }
}
