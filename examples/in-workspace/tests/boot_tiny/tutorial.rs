//! "Writing a card", as its reader follows it.

use crate::repo;
use std::process::Command;
use tempfile::TempDir;

#[test]
#[ignore = "it builds all of the last commit anew, in another folder"]
fn each_step_prints_what_the_tutorial_says() {
    let page = std::fs::read_to_string(repo("docs/tutorials/card.md")).unwrap();
    let mut script = String::from("set -e\n");
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            // `set -e` passes over a command that is to fail.
            ("sh", lines) if lines.starts_with('!') => {
                script += &format!("{{ {} || exit 1; }} >\"$SAID\"\n", lines.trim())
            }
            ("sh", lines) => script += &format!("{{\n{lines}}} >\"$SAID\"\n"),
            (_, wanted) => {
                script += &format!("cat \"$SAID\"; grep -qF '{}' \"$SAID\"\n", wanted.trim_end())
            }
        }
    }
    let folder = TempDir::new().unwrap();
    let said = folder.path().join("said");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).current_dir(&folder).env("SAID", &said);
    let status = shell
        .env("URL", format!("file://{}", repo(".").canonicalize().unwrap().display()))
        .status()
        .unwrap();
    assert!(status.success(), "{}", std::fs::read_to_string(said).unwrap());
}
