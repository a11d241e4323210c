//! `serve` and `ctl`, without a guest.

mod support;

use rustix::process::Signal;
use serde_json::Value;
use std::fs;
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::Command;
use support::*;
use tempfile::TempDir;

fn serve(folder: &TempDir, more: &[&str]) -> Child {
    let mut server = Child::start(
        rnicsim()
            .args(["serve", "--card", "chelsio-t5", "--socket-path", "card.sock"])
            .args(more)
            .current_dir(folder),
    );
    server.out_until("vfio-user-pci");
    server
}

#[test]
fn serve_replaces_a_stale_socket_spares_a_live_one_and_cleans_up_on_sigterm() {
    let (folder, arguments) =
        (TempDir::new().unwrap(), ["serve", "--card", "chelsio-t5", "--socket-path"]);
    drop(serve(&folder, &[]));
    assert!(folder.path().join("card.sock").exists());
    let mut server = serve(&folder, &[]);
    server.err_until("Replacing the stale socket");
    assert!(
        run_in(&folder, &[&arguments[..], &["card.sock"]].concat())
            .err
            .contains("another program is listening")
    );
    fs::write(folder.path().join("a.toml"), "").unwrap();
    assert!(
        run_in(&folder, &[&arguments[..], &["a.toml"]].concat()).err.contains("is not a socket")
    );
    assert!(
        run_in(&folder, &["serve", "--card", "chelsio-t5", "--fd", "99"])
            .err
            .contains("it is not open")
    );
    server.signal(Signal::TERM);
    assert_eq!(server.status(), Some(0));
    assert!(!folder.path().join("card.sock").exists());
}

#[test]
fn serve_takes_a_connected_socket_and_ends_with_it() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    drop(ours);
    let said = said(
        rnicsim()
            .args(["serve", "--card", "amso1100", "--fd", "0"])
            .stdin(std::os::fd::OwnedFd::from(theirs)),
    );
    assert!(said.status == 0 && said.err.contains("the client has gone"), "{said:?}");
}

#[test]
fn ctl_shows_state_sets_marks_and_adds_and_clears_faults() {
    let folder = TempDir::new().unwrap();
    let guest = "[node.guest]\ncard = \"chelsio-t5\"\naddress = \"192.0.2.9/24\"\n";
    fs::write(folder.path().join("s.toml"), two_peers("after = \"go\"", guest)).unwrap();
    let mut server = serve(&folder, &["s.toml"]);
    let pid = server.id();
    let ctl = |arguments: &[&str]| said(rnicsim().args(["ctl", "--pid", &pid]).args(arguments));
    let state = || serde_json::from_str::<Value>(&ctl(&["show", "--json"]).out).unwrap();
    assert!(said(rnicsim().args(["ctl", "list"])).out.lines().any(|line| line == pid));

    assert!(
        ctl(&["fault", "add", r#"node = "server", on = "rx.fpd", do = "drop""#])
            .err
            .contains("did you mean `rx.fpdu`?")
    );
    assert_eq!(
        ctl(&[
            "fault",
            "add",
            r#"node = "server", on = "rx.mpa-request", do = "hold", until = "never""#
        ])
        .out,
        "Added as fault 1\n"
    );
    assert_eq!(ctl(&["mark", "go"]).status, 0);
    let held = eventually(|| Some(state()).filter(|state| state["faults"][0]["fired"] == 1));
    assert_eq!(held["nodes"]["client"]["timers"][0]["name"], "mpa-reply");
    let table = ctl(&["show", "connections", "qps", "--node", "client"]).out;
    assert!(
        table.starts_with("client: connections\n  ID  LOCAL")
            && table.contains("streaming")
            && table.contains("client: qps"),
        "{table}"
    );

    assert_eq!(ctl(&["fault", "clear", "2"]).status, 2);
    assert_eq!(ctl(&["fault", "clear", "1"]).status, 0);
    server.err_until("client exited with 0");
}

#[test]
fn ctl_does_not_answer_another_user() {
    use std::os::unix::process::CommandExt;
    if !rustix::process::geteuid().is_root() {
        return skipped("only root can be another user");
    }
    let folder = TempDir::new().unwrap();
    let server = serve(&folder, &[]);
    let ask = |uid| {
        let mut socat = Command::new("sh");
        socat.args([
            "-c",
            "echo '\"Show\"' | socat - \"ABSTRACT-CONNECT:rnicsim-ctl-0-$0\"",
            &server.id(),
        ]);
        said(socat.uid(uid).current_dir("/")).out
    };
    assert!(ask(0).contains("nodes"));
    assert_eq!(ask(65534), "");
}

#[test]
fn only_the_first_20_refusals_of_a_client_are_logged() {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let unknown_command = [99 << 16, 16, 0, 0].map(u32::to_ne_bytes);
    ours.write_all(&unknown_command.as_flattened().repeat(50)).unwrap();
    ours.shutdown(std::net::Shutdown::Write).unwrap();
    let said = said(
        rnicsim()
            .args(["serve", "--card", "amso1100", "--fd", "0"])
            .stdin(std::os::fd::OwnedFd::from(theirs)),
    );
    assert_eq!(said.err.matches("command 99 is refused").count(), 20, "{said:?}");
    assert_eq!(ours.read_to_end(&mut Vec::new()).unwrap(), 50 * 16, "each has its answer");
}

#[test]
fn ctl_takes_a_request_of_1_mib_and_drops_a_longer_or_a_silent_one() {
    let folder = TempDir::new().unwrap();
    let server = serve(&folder, &[]);
    let name = format!("rnicsim-ctl-{}-{}", rustix::process::geteuid().as_raw(), server.id());
    let is_answered = |request: &str| {
        let mut socket =
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let mut answer = String::new();
        let _ = socket.write_all(request.as_bytes()).and(socket.read_to_string(&mut answer));
        answer.contains("nodes")
    };
    let padded = |len: usize| format!("{}\"Show\"", " ".repeat(len - 6));
    assert_eq!(
        ["", &padded((1 << 20) + 1), &padded(1 << 20)].map(is_answered),
        [false, false, true]
    );
}

#[test]
fn serve_ends_with_its_results_when_it_outgrows_its_memory() {
    let folder = TempDir::new().unwrap();
    let guest = "[node.guest]\ncard = \"chelsio-t5\"\naddress = \"192.0.2.9/24\"\n";
    fs::write(folder.path().join("s.toml"), two_peers("size = 16777216\ncount = 99", guest))
        .unwrap();
    let mut server = serve(&folder, &["s.toml", "--memory-limit", "24M", "--out", "out"]);
    server.err_until("and `--memory-limit` is 24 MiB");
    assert_eq!(server.status(), Some(3));
    assert!(
        fs::read_to_string(folder.path().join("out/result.json")).unwrap().contains("memory-limit")
    );
}
