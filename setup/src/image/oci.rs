//! Reads the description of a container image: an OCI layout, or what `docker save` writes.

use crate::digest;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

pub const INDEX: &str = "index.json";
pub const DOCKER_MANIFEST: &str = "manifest.json";
const MAX_JSON: u64 = 4 << 20;
/// Of indexes within indexes.
const MAX_DEPTH: usize = 4;

/// What is wrong with an image.
type Checked<T> = Result<T, String>;

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
    os: String,
}

impl Platform {
    fn is_ours(&self) -> bool {
        (&self.os[..], &self.architecture[..]) == ("linux", "amd64")
    }
}

/// An index, or else an image's manifest.
#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifest {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Environment>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Vec<String>,
}

/// What an image's programs start with.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Environment {
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
}

pub struct Description {
    /// From the lowest on: each one's file, and the digest of what that holds once it is unpacked.
    pub layers: Vec<(PathBuf, String)>,
    pub environment: Environment,
}

/// The file at `path` in `root`, which must not lead out of it.
fn inside(root: &Path, path: &Path) -> Checked<PathBuf> {
    let file =
        root.join(path).canonicalize().map_err(|_| format!("it lacks {}", path.display()))?;
    if !file.starts_with(root) {
        return Err(format!("its path {} leaves it", path.display()));
    } else if !file.is_file() {
        return Err(format!("its {} is no file", path.display()));
    }
    Ok(file)
}

fn read_json<T: DeserializeOwned>(file: &Path) -> Checked<T> {
    let name = file.file_name().unwrap_or_default().display();
    if file.metadata().is_ok_and(|file| file.len() > MAX_JSON) {
        return Err(format!("its {name} has more than {} MiB", MAX_JSON >> 20));
    }
    let bytes =
        std::fs::read(file).map_err(|error| format!("its {name} cannot be read: {error}"))?;
    serde_json::from_slice(&bytes).map_err(|error| format!("its {name} is malformed: {error}"))
}

fn blob(root: &Path, descriptor: &Descriptor) -> Checked<PathBuf> {
    let hash =
        descriptor.digest.strip_prefix("sha256:").ok_or("it has a digest that is not SHA-256")?;
    let file = inside(root, &Path::new("blobs/sha256").join(hash))?;
    if digest::of_files([&file]).map_err(|error| error.to_string())? != hash {
        return Err(format!("its blob {hash:.12} is damaged"));
    }
    Ok(file)
}

/// The files of its configuration and its layers.
fn oci_files(root: &Path) -> Checked<(PathBuf, Vec<PathBuf>)> {
    let mut file = inside(root, INDEX.as_ref())?;
    for _ in 0..MAX_DEPTH {
        let manifest: Manifest = read_json(&file)?;
        if let Some((config, layers)) = manifest.config.zip(manifest.layers) {
            return Ok((
                blob(root, &config)?,
                layers.iter().map(|layer| blob(root, layer)).collect::<Checked<_>>()?,
            ));
        }
        let mut ours = manifest.manifests.unwrap_or_default();
        ours.retain(|one| one.platform.as_ref().is_none_or(Platform::is_ours));
        // An image has an entry for each of its tags.
        ours.sort_by(|a, b| a.digest.cmp(&b.digest));
        ours.dedup_by(|a, b| a.digest == b.digest);
        file = blob(root, only(&ours)?)?;
    }
    Err("its indexes are nested too deeply".into())
}

fn only<T>(images: &[T]) -> Checked<&T> {
    match images {
        [image] => Ok(image),
        _ => Err(format!("it has {} images for linux/amd64, and must have one", images.len())),
    }
}

/// `root` is a canonical path.
pub fn describe(root: &Path) -> Checked<Description> {
    let (config, files) = if root.join(INDEX).exists() {
        oci_files(root)?
    } else if root.join(DOCKER_MANIFEST).exists() {
        let all: Vec<DockerManifest> = read_json(&inside(root, DOCKER_MANIFEST.as_ref())?)?;
        let DockerManifest { config, layers } = only(&all)?;
        (
            inside(root, config)?,
            layers.iter().map(|layer| inside(root, layer)).collect::<Checked<_>>()?,
        )
    } else {
        return Err(format!(
            "it has no {INDEX} or {DOCKER_MANIFEST}. Unpack a plain file system, and name its folder"
        ));
    };
    let Configuration { platform, config, rootfs } = read_json(&config)?;
    if !platform.is_ours() {
        return Err(format!(
            "it is for {}/{}, and guests are linux/amd64",
            platform.os, platform.architecture
        ));
    } else if files.len() != rootfs.diff_ids.len() {
        return Err("its manifest and its configuration list different layers".into());
    }
    Ok(Description {
        layers: files.into_iter().zip(rootfs.diff_ids).collect(),
        environment: config.unwrap_or_default(),
    })
}
