//! A suite's signed release file, which vouches for its list of packages.

use deb822_fast::Paragraph;
use pgp::composed::{CleartextSignedMessage, Deserializable, SignedPublicKey};
use std::time::SystemTime;

/// The Debian project's public archive keys of Debian 12 and 13, and its release key of Debian 13, as in its package
/// `debian-archive-keyring`. A suite is also signed with the next release's key, so these cover Debian 11 to 14.
const DEBIANS_KEYS: &[u8] = include_bytes!("archive-keys.gpg");
/// A suite's two lists.
pub const PACKAGES: &str = "main/binary-amd64/Packages";
pub const SOURCES: &str = "main/source/Sources";
/// The endings of a list's forms, the smallest first.
const FORMS: [&str; 3] = [".xz", ".gz", ""];

/// Where a suite's list is, and what it must be.
pub struct ListFile {
    /// Within the suite's folder.
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

fn is_signed(message: &CleartextSignedMessage, keyring: &[u8]) -> bool {
    SignedPublicKey::from_bytes_many(keyring).into_iter().flatten().flatten().any(|key| {
        message.verify(&key).is_ok()
            || key.public_subkeys.iter().any(|subkey| message.verify(subkey).is_ok())
    })
}

/// Finds a `list` in the `InRelease` of `suite`. `keyring` has further keys to trust. Without `now`, it may have expired.
pub fn read(
    file: &[u8],
    (suite, list): (&str, &str),
    keyring: &[u8],
    now: Option<SystemTime>,
) -> Result<ListFile, String> {
    let (message, _) =
        CleartextSignedMessage::from_armor(file).map_err(|_| "its release file is not signed")?;
    if !is_signed(&message, DEBIANS_KEYS) && !is_signed(&message, keyring) {
        return Err("its release file has no valid signature of Debian's. If Debian has new keys, upgrade rnicsim \
                    or the host's debian-archive-keyring"
            .into());
    }
    let text = message.signed_text().replace("\r\n", "\n") + "\n";
    let fields: Paragraph =
        text.parse().map_err(|error| format!("its release file is damaged: {error}"))?;
    if fields.get("Codename") != Some(suite) {
        return Err("its release file is that of another suite".into());
    }
    if let Some((now, end)) = now.zip(fields.get("Valid-Until"))
        && !httpdate::parse_http_date(&end.replace("UTC", "GMT")).is_ok_and(|end| now < end)
    {
        return Err(format!(
            "its lists expired on {end}. --locked needs no lists, and --allow-expired takes these"
        ));
    }
    let describe = |wanted: &str| {
        fields.get("SHA256")?.lines().find_map(|line| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [sha256, size, path] if path == wanted => Some(ListFile {
                    path: path.into(),
                    size: size.parse().ok()?,
                    sha256: sha256.into(),
                }),
                _ => None,
            }
        })
    };
    let lacking = if list == SOURCES { "source packages" } else { "packages for amd64" };
    FORMS
        .iter()
        .find_map(|form| describe(&format!("{list}{form}")))
        .ok_or(format!("it has no {lacking}"))
}
