//! A node's `image` as a layer of its guest. `guest/init/enter.sh` runs the script in it.

use super::archive::Archive;
use super::layers::LAYER;
use super::oci::{self, Environment};
use super::user_tree::{UserTree, files_in};
use crate::agent::quote;
use crate::cache::Cache;
use crate::{archives, digest, tree};
use error::{Context, Result};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Where a guest has the image, and the lines of the shell that give its environment.
const ROOT: &str = "image";
const SETTINGS: &str = "rnicsim/image-settings";
/// In bytes, of a layer or a whole archive once it is unpacked.
const MAX_LAYER: u64 = 2 << 30;
const USUAL_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

fn settings(Environment { env, working_dir }: Environment) -> String {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let mut lines = String::new();
    for variable in [USUAL_PATH.to_owned()].into_iter().chain(env.unwrap_or_default()) {
        // A shell passes no other on.
        if variable.split_once('=').is_some_and(|(name, _)| is_name(name)) {
            lines += &format!("export {}\n", quote(&variable));
        }
    }
    if let Some(folder) = working_dir.filter(|folder| !folder.is_empty()) {
        lines +=
            &format!("/rnicsim/busybox mkdir -p -- {0} && cd -- {0} || exit\n", quote(&folder));
    }
    lines
}

/// Whether a folder describes a container image, and is not itself the file system.
fn is_layout(folder: &Path) -> bool {
    folder.join("oci-layout").exists()
        || folder.join(oci::DOCKER_MANIFEST).exists()
            && !folder.join("etc").exists()
            && !folder.join("bin").exists()
}

/// A name that changes with any file in `folder`. They are too many to read at each run.
fn state_of(folder: &Path) -> String {
    let state = |path: &PathBuf| {
        let file = folder.join(path).symlink_metadata().ok();
        format!(
            "{path:?} {:?}",
            file.map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        )
    };
    digest::short(files_in(folder).iter().map(state))
}

fn add_layers(
    tree: &mut UserTree,
    layout: &Path,
    scratch: &Path,
) -> std::result::Result<Environment, String> {
    let description = oci::describe(layout)?;
    for (file, wanted) in description.layers {
        let plain = scratch.join("plain");
        let unpack = || {
            std::io::copy(
                &mut archives::unpacked(File::open(&file)?)?.take(MAX_LAYER),
                &mut File::create(&plain)?,
            )
        };
        if unpack().map_err(|error| format!("a layer of it cannot be unpacked: {error}"))?
            == MAX_LAYER
        {
            return Err(format!("a layer of it has more than {} MiB", MAX_LAYER >> 20));
        } else if digest::of_files([&plain]).is_ok_and(|own| wanted != format!("sha256:{own}")) {
            return Err(format!("its layer {wanted:.19} is damaged"));
        }
        tree.add_layer(std::io::BufReader::new(
            File::open(&plain).map_err(|error| error.to_string())?,
        ))?;
    }
    Ok(description.environment)
}

fn convert(image: &Path, scratch: &Path) -> std::result::Result<Vec<u8>, String> {
    let mut tree = UserTree::default();
    let environment = if image.is_file() {
        let layout = scratch.join("layout");
        let unpack = || {
            tar::Archive::new(archives::unpacked(File::open(image)?)?.take(MAX_LAYER))
                .unpack(&layout)?;
            layout.canonicalize()
        };
        let unfit = |error| {
            format!(
                "it is no whole tar archive of up to {} MiB: {}",
                MAX_LAYER >> 20,
                archives::with_causes(error)
            )
        };
        add_layers(&mut tree, &unpack().map_err(unfit)?, scratch)?
    } else if is_layout(image) {
        add_layers(&mut tree, image, scratch)?
    } else {
        tree.add_folder(image).map(|()| Environment::default())?
    };
    let mut archive = Archive::default();
    archive.file(SETTINGS, 0o644, settings(environment));
    tree.write(&mut archive, ROOT.as_ref())?;
    Ok(archive.finish())
}

/// The archive that gives a guest the image at `path`.
pub fn layer(cache: &Cache, path: &Path) -> Result<PathBuf> {
    let doing = format!("use the image {}", path.display());
    let image = path.canonicalize().input(&doing)?;
    let state = if image.is_dir() { state_of(&image) } else { cache.digest_of(&image)? };
    let entry =
        cache.ensure_slow(&format!("image-{state:.16}"), "unpacking the image", |entry, _| {
            let scratch = entry.join("scratch");
            tree::create(&scratch)?;
            tree::write(&entry.join(LAYER), convert(&image, &scratch).input(&doing)?)?;
            tree::remove(&scratch)
        })?;
    Ok(entry.join(LAYER))
}
