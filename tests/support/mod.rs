//! Runs the program as its users do.
#![allow(dead_code, reason = "each test file uses a part")]

mod driven;
mod parts;
mod skip;
pub mod unfixed;

pub use skip::skipped;
#[allow(unused_imports, reason = "each test file uses a part")]
pub use {
    driven::Driven,
    parts::{from_setup, unpack, unpack_guest, wrapped_qemu},
};

use serde_json::Value;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub fn rnicsim() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rnicsim"))
}

/// A path in the repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// What a command did.
#[derive(Debug)]
pub struct Said {
    pub status: i32,
    pub out: String,
    pub err: String,
}

pub fn said(command: &mut Command) -> Said {
    let output = command.output().expect("the command starts");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Said {
        status: output.status.code().unwrap_or(-1),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

/// In `folder`, which is also the cache's and the named kernels' place.
pub fn run_in(folder: &TempDir, arguments: &[&str]) -> Said {
    said(
        rnicsim()
            .args(arguments)
            .current_dir(folder)
            .env("RNICSIM_CACHE", folder.path().join("cache"))
            .env("XDG_DATA_HOME", folder.path()),
    )
}

/// Text that would do harm wherever it was taken for more than text.
pub const NASTY: &str = "../</script><img src=x onerror=document.title=1>]]>&,'";

/// A finished `rnicsim run` of one scenario.
pub struct Run {
    pub said: Said,
    pub result: Value,
    pub folder: PathBuf,
    _scratch: TempDir,
}

impl Run {
    /// `scenario` is a bundled name or a path.
    pub fn with(scenario: impl AsRef<OsStr>, arguments: &[&str]) -> Run {
        Run::of_command(rnicsim().arg("run").arg(scenario).args(arguments))
    }

    pub fn of_command(run: &mut Command) -> Run {
        let scratch = TempDir::new().unwrap();
        let folder = scratch.path().join("out");
        let said = said(run.arg("--out").arg(&folder));
        let result = std::fs::read(folder.join("result.json"))
            .unwrap_or_else(|_| panic!("there is no result: {said:#?}"));
        Run { said, result: serde_json::from_slice(&result).unwrap(), folder, _scratch: scratch }
    }

    pub fn new(scenario: impl AsRef<OsStr>) -> Run {
        Run::with(scenario, &[])
    }

    pub fn of_text(text: &str) -> Run {
        Run::of_text_with(text, &[])
    }

    pub fn of_text_with(text: &str, arguments: &[&str]) -> Run {
        let scratch = TempDir::new().unwrap();
        std::fs::write(scratch.path().join("test.toml"), text).unwrap();
        Run::with(scratch.path().join("test.toml"), arguments)
    }

    /// `None`, and a line that says so, if the scenario was skipped for want of its kernel.
    pub fn unless_skipped(self) -> Option<Run> {
        if self.result["verdict"] == "skip" {
            skipped(&self.reasons());
            return None;
        }
        Some(self)
    }

    #[track_caller]
    pub fn passed(self) -> Run {
        if self.result["verdict"] != "pass" || self.said.status != 0 {
            let nodes = self.result["nodes"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|node| node["name"].as_str());
            let texts = nodes.flat_map(|node| {
                ["out", "console"].map(|ending| self.tail(&format!("{node}.{ending}")))
            });
            panic!("{}{}{}", self.said.out, self.said.err, texts.collect::<String>());
        }
        self
    }

    /// Passed, and with no guest's kernel tainted.
    #[track_caller]
    pub fn passed_untainted(self) -> Run {
        let run = self.passed();
        for node in
            run.result["nodes"].as_array().unwrap().iter().filter(|node| !node["kernel"].is_null())
        {
            assert_eq!(node["tainted"], 0, "{}", node["name"]);
        }
        run
    }

    /// The reasons of a run that failed.
    #[track_caller]
    pub fn failed(&self) -> String {
        assert_eq!(
            (self.result["verdict"].as_str(), self.said.status),
            (Some("fail"), 1),
            "{:#?}",
            self.said
        );
        self.reasons()
    }

    fn reasons(&self) -> String {
        self.result["reasons"]
            .as_array()
            .unwrap()
            .iter()
            .map(|reason| format!("{}\n", reason.as_str().unwrap()))
            .collect()
    }

    fn tail(&self, name: &str) -> String {
        let text = std::fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        let lines: Vec<_> = text.lines().collect();
        format!(
            "\n--- {name}\n{}",
            lines[lines.len().saturating_sub(60)..]
                .iter()
                .map(|line| format!("{line:.200}\n"))
                .collect::<String>()
        )
    }

    pub fn file(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.join(name)).unwrap()).into_owned()
    }

    pub fn node(&self, name: &str) -> &Value {
        self.result["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap()
    }

    pub fn trace(&self) -> Vec<Value> {
        self.file("trace.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The messages that crossed `point` of `node`.
    pub fn messages(&self, node: &str, point: &str) -> Vec<Value> {
        self.trace()
            .into_iter()
            .filter(|line| {
                line["kind"] == "message" && line["node"] == node && line["point"] == point
            })
            .collect()
    }
}

/// Built-in peers: an rping client with `client` as its further keys, its server, and `rest` behind them.
pub fn two_peers(client: &str, rest: &str) -> String {
    format!(
        "[node.client]\npeer = \"rping-client\"\naddress = \"192.0.2.1/24\"\nserver = \"192.0.2.2\"\n{client}\n\
         [node.server]\npeer = \"rping-server\"\naddress = \"192.0.2.2/24\"\n{rest}\n"
    )
}

/// A Chelsio guest with `keys`, an rping server, and `rest` behind them.
pub fn guest_and_server(keys: &str, rest: &str) -> String {
    format!(
        "[node.client]\ncard = \"chelsio-t5\"\naddress = \"192.0.2.1/24\"\n{keys}\n\
         [node.server]\npeer = \"rping-server\"\naddress = \"192.0.2.2/24\"\n{rest}\n"
    )
}

/// A `[[fault]]` table. `keys` are separated by semicolons.
pub fn fault(node: &str, on: &str, action: &str, keys: &str) -> String {
    format!(
        "[[fault]]\nnode = \"{node}\"\non = \"{on}\"\ndo = \"{action}\"\n{}\n",
        keys.replace(';', "\n")
    )
}

/// A process that we started, and that ends with the test.
pub struct Child(pub std::process::Child);

impl Child {
    /// With pipes for all three of its standard streams.
    pub fn start(command: &mut Command) -> Child {
        use std::process::Stdio;
        Child(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .expect("the command starts"),
        )
    }

    pub fn id(&self) -> String {
        self.0.id().to_string()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    /// Reads its standard output up to and including `text`.
    #[track_caller]
    pub fn out_until(&mut self, text: &str) -> String {
        read_until(self.0.stdout.as_mut().unwrap(), text)
    }

    #[track_caller]
    pub fn err_until(&mut self, text: &str) -> String {
        read_until(self.0.stderr.as_mut().unwrap(), text)
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn status(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.0.kill().and(self.0.wait());
    }
}

/// Long enough for set-up on a slow machine. Only a failing test waits it out.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(400);

#[track_caller]
fn read_until(pipe: &mut (impl std::io::Read + std::os::fd::AsFd), text: &str) -> String {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut seen = Vec::new();
    while !seen.ends_with(text.as_bytes()) {
        let ready =
            poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&PATIENCE.try_into().unwrap()))
                == Ok(1);
        let mut byte = [0];
        assert!(
            ready && pipe.read(&mut byte).unwrap() == 1,
            "`{text}` did not come after:\n{}",
            String::from_utf8_lossy(&seen)
        );
        seen.extend(byte);
    }
    String::from_utf8_lossy(&seen).into_owned()
}

/// Waits for a condition that has no event.
#[track_caller]
pub fn eventually<T>(mut check: impl FnMut() -> Option<T>) -> T {
    let start = std::time::Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it did not happen");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

/// The `fields` of each packet that `filter` picks, a line a packet, as tshark reads a run's capture.
pub fn tshark(run: &Run, filter: &str, fields: &[&str]) -> Vec<String> {
    let mut command = tshark_command(run);
    command
        .args(["-Y", filter, "-T", "fields"])
        .args(fields.iter().flat_map(|field| ["-e", field]));
    let said = said(&mut command);
    assert_eq!(said.status, 0, "{said:?}");
    said.out.lines().map(String::from).collect()
}

fn tshark_command(run: &Run) -> Command {
    let mut command = Command::new("tshark");
    command.arg("-r").arg(run.folder.join("wire.pcapng"));
    // It would take some payloads for these, and some ports for other protocols.
    command.args([
        "--disable-protocol",
        "rpcordma",
        "--disable-protocol",
        "smb_direct",
        "-o",
        "tcp.try_heuristic_first:TRUE",
    ]);
    command.args(["-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE"]);
    command
}

/// Checks that tshark finds as many FPDUs as the trace has, each with a good CRC, and no bad checksum.
pub fn assert_wire_is_sound(run: &Run) {
    let sent = run
        .file("trace.jsonl")
        .lines()
        .filter(|line| line.contains(r#""point":"tx.fpdu""#))
        .count();
    let details =
        said(tshark_command(run).args(["-O", "iwarp_mpa", "-Y", "iwarp_ddp && iwarp_rdma"])).out;
    assert!(sent > 0);
    assert_eq!(
        (details.matches("(Good CRC32)").count(), details.matches("Bad CRC32").count()),
        (sent, 0)
    );
    assert_eq!(
        tshark(
            run,
            "tcp.checksum.status == 0 || ip.checksum.status == 0 || _ws.malformed",
            &["frame.number"]
        ),
        [""; 0]
    );
}
