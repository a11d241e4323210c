//! From arguments to scenarios.

use crate::{CLIENT, folder};
use rnicsim_scenario::load;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

/// Each one's name, with `!` in front if it is refused.
fn names(arguments: &[PathBuf]) -> Vec<String> {
    let name = |loaded: Result<rnicsim_scenario::Scenario, rnicsim_scenario::Refused>| match loaded
    {
        Ok(scenario) => scenario.source.name,
        Err(refused) => format!("!{}", refused.name),
    };
    load(&crate::language(), arguments).into_iter().map(name).collect()
}

#[test]
fn a_linked_folder_is_read_once_and_a_loop_ends() {
    let root = folder(&[("suite/a.toml", CLIENT), ("more/b.toml", CLIENT), ("c.toml", CLIENT)]);
    for (link, target) in [
        ("suite/more", "../more"),
        ("suite/more-again", "../more"),
        ("suite/itself", "."),
        ("suite/up", ".."),
        ("suite/knot", "knot"),
        ("more/back", "../suite"),
    ] {
        symlink(target, root.path().join(link)).unwrap();
    }
    assert_eq!(names(&[root.path().join("suite")]), ["a", "b"]);
    symlink("../gone", root.path().join("suite/gone")).unwrap();
    assert_eq!(names(&[root.path().join("suite")]), ["a", "!gone", "b"]);
}

#[test]
fn a_deep_folder_is_read() {
    let root = folder(&[(&format!("{}a.toml", "d/".repeat(40)), CLIENT)]);
    assert_eq!(names(&[root.path().into()]), ["a"]);
}

#[test]
fn each_scenario_or_its_refusal_comes_by_name_and_in_order() {
    let variants = format!("variant.bad.mtu = 1\nvariant.good.mtu = 9000\n{CLIENT}");
    let root = folder(&[("a.toml", "["), ("b.toml", &variants), ("d.toml", CLIENT)]);
    std::fs::write(root.path().join("c.toml"), b"\xe9").unwrap();
    symlink("nowhere", root.path().join("e.toml")).unwrap();
    let arguments = [root.path().into(), "no/such.toml".into(), "rping".into(), "rpong".into()];
    assert_eq!(
        names(&arguments),
        ["!a", "!b-bad", "b-good", "!c", "d", "!e", "!such", "rping", "!rpong"]
    );
    let refused = load(&crate::language(), &arguments).remove(1).err().unwrap();
    assert_eq!(refused.path, Some(root.path().join("b.toml")));
}
