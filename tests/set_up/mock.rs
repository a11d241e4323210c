//! A host with an apt configuration of its own, and a web server for its archives.

use crate::support::{Said, repo, rnicsim, said};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use tempfile::TempDir;

pub const KEYRING: &str = "root/usr/share/keyrings/debian-archive-keyring.gpg";

pub struct Host {
    folder: TempDir,
    /// The server's address and port.
    pub server: String,
    /// The head of each request that it has got.
    requests: Arc<Mutex<Vec<String>>>,
}

/// An image that has only its header.
pub fn kernel_image() -> Vec<u8> {
    let mut image = vec![0; 0x300];
    image[0x202..0x206].copy_from_slice(b"HdrS");
    image[0x20f] = 1;
    image.extend(b"6.12.0-mock ");
    image
}

/// A `modules.builtin` with every module that a guest needs.
pub fn builtin_modules() -> String {
    let cards = cards::ALL.iter().flat_map(|model| model.linux.modules);
    let names = cards.map(|(name, _)| *name).chain(["ib_uverbs", "rdma_ucm"]);
    names.map(|name| format!("{name}.ko\n")).collect()
}

impl Host {
    /// It has no source yet. The server has Debian's archive at `/debian`, with `packages` beside a guest's own.
    pub fn new(packages: &[&str]) -> Host {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = Host {
            folder: TempDir::new().unwrap(),
            server: listener.local_addr().unwrap().to_string(),
            requests: Arc::default(),
        };
        let (served, requests) = (host.path("www"), host.requests.clone());
        std::thread::spawn(move || {
            for client in listener.incoming() {
                let _ = answer(client.unwrap(), &served, &requests);
            }
        });
        host.configure("");
        host.write("root/var/lib/dpkg/status", "");
        host.write("root/var/lib/apt/lists/partial/.keep", "");
        host.write("qemu", "#!/bin/sh\necho QEMU emulator version 10.1.0\n");
        fs::set_permissions(host.path("qemu"), PermissionsExt::from_mode(0o755)).unwrap();

        host.write_kernel("www/debian/trees/linux-image-amd64");
        host.publish_debian(packages, "next week");
        host
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn write_kernel(&self, tree: &str) {
        self.write(&format!("{tree}/boot/vmlinuz-6.12.0-mock"), kernel_image());
        self.write(&format!("{tree}/lib/modules/6.12.0-mock/modules.builtin"), builtin_modules());
    }

    /// Has Debian's archive anew, with a new key that the host trusts, and lists that are valid until that date.
    pub fn publish_debian(&self, packages: &[&str], valid_until: &str) {
        let packages = [setup::BASE_PACKAGES, &["linux-image-amd64"], packages].concat();
        self.publish_until("debian", "Debian", "bookworm trixie", &packages, valid_until);
        self.write(KEYRING, fs::read(self.path("www/debian/key.gpg")).unwrap());
    }

    /// Puts an archive with a key of its own on the server.
    pub fn publish(&self, place: &str, origin: &str, suites: &str, packages: &[&str]) {
        self.publish_until(place, origin, suites, packages, "next week");
    }

    fn publish_until(
        &self,
        place: &str,
        origin: &str,
        suites: &str,
        packages: &[&str],
        date: &str,
    ) {
        let folder = self.path("www").join(place);
        fs::create_dir_all(&folder).unwrap();
        let mut script = Command::new(repo("tests/set_up/archive.sh"));
        let made = said(
            script
                .env("VALID_UNTIL", date)
                .args([origin, suites])
                .args(packages)
                .current_dir(folder),
        );
        assert_eq!(made.status, 0, "{made:?}");
    }

    /// `text` with the server's URL in place of `SERVER`.
    pub fn expand(&self, text: &str) -> String {
        text.replace("SERVER", &format!("http://{}", self.server))
    }

    pub fn sources(&self, lines: &str) {
        self.write("root/etc/apt/sources.list", self.expand(lines));
    }

    pub fn configure(&self, settings: &str) {
        let root = self.path("root");
        self.write("apt.conf", format!("Dir \"{}\";\n{settings}", root.display()));
    }

    fn on_host<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.current_dir(&self.folder).env("APT_CONFIG", self.path("apt.conf"));
        command.env_remove("http_proxy").env_remove("no_proxy")
    }

    /// Lets the host's own apt fetch its lists.
    pub fn update(&self) {
        let mut update = Command::new("apt-get");
        update.args(["update", "--allow-insecure-repositories", "-o", "APT::Architecture=amd64"]);
        let updated = said(self.on_host(&mut update));
        assert_eq!(updated.status, 0, "{updated:?}");
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = rnicsim();
        self.on_host(command.args(arguments))
            .env("PATH", "")
            .env("RNICSIM_CACHE", self.path("cache"))
            .env("XDG_DATA_HOME", self.path("data"))
            .env("RNICSIM_QEMU", self.path("qemu"))
            .env("RNICSIM_ACCEL", "tcg")
            .env("RNICSIM_LOG", "debug")
            .env_remove("RNICSIM_MIRROR");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Said {
        said(&mut self.command(arguments))
    }

    /// Runs a set-up that must work.
    #[track_caller]
    pub fn set_up(&self, arguments: &[&str]) -> Said {
        let said = self.run(&[&["setup"], arguments].concat());
        assert!(said.status == 0 && said.out.contains("6.12.0-mock"), "{said:#?}");
        said
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Answers one request, as a server or as a proxy for itself.
fn answer(
    mut client: TcpStream,
    served: &Path,
    requests: &Mutex<Vec<String>>,
) -> std::io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let target = head.split(' ').nth(1).unwrap_or_default();
    let (_, path) = target.trim_start_matches("http://").split_once('/').unwrap_or_default();
    let (status, body) = match fs::read(served.join(path)) {
        Ok(body) => ("200 OK", body),
        Err(_) => ("404 Not Found", Vec::new()),
    };
    requests.lock().unwrap().push(head);
    let length = body.len();
    write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")?;
    client.write_all(&body)?;
    // Closing with further requests unread would reset the connection.
    client.shutdown(std::net::Shutdown::Write)?;
    std::io::copy(&mut client, &mut std::io::sink()).map(drop)
}
