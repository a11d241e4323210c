//! `rnicsim cache`.

use crate::cli::CacheAction;
use error::Result;
use runner::report::tables::align;
use setup::cache::Cache;

/// The cache has many small entries of these kinds, which are shown in one row each.
const SUMMED: [(&str, &str); 5] = [
    ("digest-", "digests of files"),
    ("module-", "unpacked modules"),
    ("package-", "unpacked packages"),
    ("check-", "checks of QEMU"),
    ("kvm-", "trials of KVM"),
];

pub fn cache(action: Option<CacheAction>, cache: &Cache) -> Result<()> {
    let root = cache.root.display();
    match action.unwrap_or(CacheAction::Show) {
        CacheAction::Path => say!("{root}"),
        CacheAction::Export { file } => {
            say!("Wrote {} entries to {}", cache.export(&file)?, file.display())
        }
        CacheAction::Import { file } => say!("Added {} entries to {root}", cache.import(&file)?),
        CacheAction::Clear { entry: Some(entry) } => {
            cache.clear_part(&entry)?;
            say!("Cleared {entry}");
        }
        CacheAction::Clear { entry: None } => {
            cache.clear()?;
            say!("Cleared {root}");
        }
        CacheAction::Show => {
            let mut entries = cache.parts();
            for (start, kind) in SUMMED {
                let summed: Vec<_> =
                    entries.extract_if(.., |(name, _)| name.starts_with(start)).collect();
                if !summed.is_empty() {
                    entries.push((format!("{} {kind}", summed.len()), total(&summed)));
                }
            }
            let rows: Vec<_> =
                entries.iter().map(|(name, bytes)| vec![name.clone(), mebibytes(*bytes)]).collect();
            say!("{root}: {}\n{}", mebibytes(total(&entries)), align(&rows));
        }
    }
    Ok(())
}

fn total(entries: &[(String, u64)]) -> u64 {
    entries.iter().map(|(_, bytes)| bytes).sum()
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
