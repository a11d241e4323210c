//! A node's script runs in a user's image.

mod support;

use serde_json::{Value, json};
use setup::digest;
use std::fs;
use std::path::Path;
use std::process::Command;
use support::*;
use tempfile::TempDir;

#[track_caller]
fn shell(folder: &Path, script: &str) {
    let said = said(Command::new("sh").args(["-ec", script]).current_dir(folder));
    assert_eq!(said.status, 0, "{said:?}");
}

/// Makes one image of the folders `lower` and `upper` in three forms: `layout`, `oci.tar.gz` and `docker.tar`.
fn make_images(folder: &Path, architecture: &str) {
    shell(folder, "rm -rf layout docker; mkdir -p layout/blobs/sha256 docker; for layer in lower upper; do
        tar -C $layer --owner=7 -cf docker/$layer.tar .; gzip -1 <docker/$layer.tar >$layer.gz; done");
    let read = |name: &str| fs::read(folder.join(name)).unwrap();
    let write = |name: &str, value: Value| fs::write(folder.join(name), value.to_string()).unwrap();
    let blob = |bytes: Vec<u8>| {
        let hash = digest::of_bytes(&bytes);
        fs::write(folder.join("layout/blobs/sha256").join(&hash), bytes).unwrap();
        json!({ "digest": format!("sha256:{hash}") })
    };
    let layers = ["lower", "upper"];
    let hashes = layers
        .map(|layer| format!("sha256:{}", digest::of_bytes(read(&format!("docker/{layer}.tar")))));
    let environment = json!({ "Env": ["GREETING=it's $(me)", "PATH=/usr/bin", "a.b=1"], "WorkingDir": "/srv/my work" });
    write(
        "docker/config.json",
        json!({ "architecture": architecture, "os": "linux", "config": environment, "rootfs": { "diff_ids": hashes } }),
    );
    write(
        "docker/manifest.json",
        json!([{ "Config": "config.json", "Layers": ["lower.tar", "upper.tar"] }]),
    );
    let manifest = json!({ "config": blob(read("docker/config.json")), "layers": layers.map(|layer| blob(read(&format!("{layer}.gz")))) });
    let other =
        json!({ "digest": "sha256:0", "platform": { "os": "linux", "architecture": "arm64" } });
    let index = json!({ "manifests": [other, blob(manifest.to_string().into())] });
    write("layout/index.json", json!({ "manifests": [blob(index.to_string().into())] }));
    write("layout/oci-layout", json!({ "imageLayoutVersion": "1.0.0" }));
    shell(folder, "tar -C layout -c . | gzip -1 >oci.tar.gz; tar -C docker -cf docker.tar .");
}

/// The files of a guest with this image.
fn set_up(folder: &Path, image: &str) -> Result<String, Said> {
    fs::write(folder.join("s.toml"), guest_and_server(&format!("image = '{image}'"), "")).unwrap();
    let said =
        said(rnicsim().args(["setup", "s.toml", "--initramfs", "guest"]).current_dir(folder));
    if said.status == 0 { Ok(digest::of_files([folder.join("guest")]).unwrap()) } else { Err(said) }
}

#[test]
fn each_form_gives_the_same_guest_and_a_bad_one_is_refused() {
    let scratch = TempDir::new().unwrap();
    let folder = scratch.path();
    shell(folder, "mkdir lower upper; echo original >lower/a; echo b >upper/b");
    make_images(folder, "amd64");
    let [layout, oci, docker] =
        ["layout", "oci.tar.gz", "docker.tar"].map(|image| set_up(folder, image).unwrap());
    assert!(layout == oci && oci == docker);

    for (damage, image, why) in [
        ("head -c 3000 docker.tar >cut.tar", "cut.tar", "cannot use the image"),
        ("tar -C lower -cf plain.tar .", "plain.tar", "name its folder"),
        ("sed -i s/original/ORIGINAL/ docker/lower.tar", "docker", "is damaged"),
        ("sed -i s,lower.tar,../plain.tar, docker/manifest.json", "docker", "leaves it"),
        ("for blob in layout/blobs/*/*; do echo >>$blob; done", "layout", "is damaged"),
    ] {
        shell(folder, damage);
        let said = set_up(folder, image).unwrap_err();
        assert!(said.status == 2 && said.err.contains(why), "{damage}: {said:?}");
    }
    make_images(folder, "arm64");
    assert!(set_up(folder, "docker.tar").unwrap_err().err.contains("is for linux/arm64"));
}

#[test]
fn a_script_runs_in_an_image_without_busybox_and_repeats_from_its_snapshot() {
    let scratch = TempDir::new().unwrap();
    let folder = scratch.path();
    unpack_guest(&folder.join("lower"));
    shell(
        folder,
        "rm -r lower/init lower/rnicsim lower/busybox lower/usr/bin/busybox lower/usr/lib/modules
        mkdir -p upper/usr/bin upper/opt; : >upper/usr/bin/.wh.ucmatose; ln -s /opt upper/data
        echo linked >upper/opt/a; ln upper/opt/a upper/opt/b; echo given >given",
    );
    make_images(folder, "amd64");
    let keys = r#"image = "oci.tar.gz"
files = { "/data/given" = "given" }
collect = "/data/res*"
run = '''
set -e
[ ! -e /bin/busybox ]; [ ! -e /usr/bin/ucmatose ]; [ /opt/a -ef /opt/b ]
read given </opt/given; read linked </opt/b
echo "$GREETING in $PWD: $given $linked" >/opt/result
mark here; wait-mark here
rping -c -a server -C 1 -v
verbs 'print outside'
'''
expect.output = ["rdma-ping-0", "^outside$"]"#;
    fs::write(folder.join("s.toml"), guest_and_server(keys, "")).unwrap();
    let [first, second] = [(); 2]
        .map(|()| Run::with(folder.join("s.toml"), &["--clock=lockstep", "--audit"]).passed());
    assert_eq!(
        first.file("client.files/data/result"),
        "it's $(me) in /srv/my work: given linked\n"
    );
    assert_eq!(second.node("client")["started_from"], "card-up");
    assert_eq!(first.result["digest"], second.result["digest"]);
}

#[test]
fn a_folder_needs_no_shell_and_its_scripts_failure_fails_the_run() {
    let folder = TempDir::new().unwrap();
    shell(folder.path(), "mkdir image; echo mine >image/file");
    let keys = format!(
        "image = {:?}\nrun = 'cat /file; [ -e /usr/bin/rping ] || exit 9'",
        folder.path().join("image")
    );
    let run = Run::of_text(&guest_and_server(&keys, ""));
    assert!(
        run.failed().contains("exited with 9") && run.file("client.out") == "mine\n",
        "{:?}",
        run.said
    );
}
