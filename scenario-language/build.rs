//! Puts the folder `scenarios` inside the program.

use std::path::Path;

fn list(root: &Path, folder: &Path, into: &mut Vec<String>) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            list(root, &path, into)?;
        } else if let Ok(name) = path.strip_prefix(root) {
            into.push(format!("({name:?}, include_bytes!({path:?}))"));
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=scenarios");
    let (root, mut files) =
        (Path::new(&std::env::var("CARGO_MANIFEST_DIR")?).join("scenarios"), Vec::new());
    list(&root, &root, &mut files)?;
    files.sort();
    Ok(std::fs::write(
        Path::new(&std::env::var("OUT_DIR")?).join("bundle.rs"),
        format!("&[{}]", files.join(",\n")),
    )?)
}
