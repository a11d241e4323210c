//! rdma-core's private headers, which every provider needs and no package installs. They come from its source.

use crate::debian::{Choice, RELEASE};
use crate::{Setup, archives, compiler, tree};
use error::{Context, Result};
use std::fs::File;
use std::path::{Path, PathBuf};

/// What the headers ask of rdma-core's build.
const CONFIG: &str = "\
#define HAVE_BUILTIN_CLZ 1
#define HAVE_BUILTIN_CLZL 1
#define HAVE_BUILTIN_TYPES_COMPATIBLE_P 1
#define HAVE_FUNC_ATTRIBUTE_ALWAYS_INLINE 1
#define HAVE_STATEMENT_EXPR 1
#define HAVE_TYPEOF 1
#define IBVERBS_PABI_VERSION 34
#define SIZEOF_LONG 8
#define VERBS_IOCTL_ONLY 0
#define VERBS_WRITE_ONLY 0
";
/// Providers call these, which do nothing outside Valgrind.
const VALGRIND: &str = "#define VALGRIND_MAKE_MEM_DEFINED(address, size)\n#define VALGRIND_MAKE_MEM_UNDEFINED(address, size)\n";

/// The source of the guests' rdma-core.
pub fn choose(setup: &Setup) -> Result<Choice> {
    let compiler = compiler::choose(setup)?;
    setup.debian.choose(&format!("rdma-core-{}", compiler.digest()), &[RELEASE], |lists| {
        let own = compiler.packages.iter().find(|package| package.name == "libibverbs-dev");
        let library = own.cloned().map_or_else(|| lists.find("libibverbs-dev"), Ok)?;
        Ok(vec![setup.debian.upstream_source("rdma-core", &library)?])
    })
}

/// A folder in which `<infiniband/driver.h>`, `<util/util.h>` and the like are found. The kernel's are in its `kernel-headers`.
pub fn fetch(setup: &Setup, choice: &Choice) -> Result<PathBuf> {
    setup.debian.entry(choice, "fetching rdma-core's headers", |root, step| {
        let whole = root.join("whole");
        setup.debian.download(&choice.packages, root, step, |_, file| {
            let unpack =
                || tar::Archive::new(archives::unpacked(File::open(file)?)?).unpack(&whole);
            unpack().map_err(archives::with_causes).machine("unpack rdma-core's source")
        })?;
        let source =
            tree::find(&whole, "").ok_or("it is empty").machine("unpack rdma-core's source")?;
        for (from, to) in [
            ("libibverbs", "infiniband"),
            ("ccan", "ccan"),
            ("util", "util"),
            ("kernel-headers", "kernel-headers"),
        ] {
            tree::copy(&source.join(from), &root.join(to))?;
        }
        tree::remove(&whole)?;
        tree::write(&root.join("config.h"), CONFIG)?;
        tree::write(&root.join("valgrind/memcheck.h"), VALGRIND)?;
        let of_kernel = root.join("kernel-headers/rdma");
        tree::walk(&of_kernel).iter().try_for_each(|path| describe_abi(&of_kernel.join(path), root))
    })
}

/// Makes `<kernel-abi/NAME>` in `folder` from the kernel's `header` of that name.
pub fn describe_abi(header: &Path, folder: &Path) -> Result<()> {
    let Some(name) = header.file_name().filter(|_| header.is_file()) else { return Ok(()) };
    let text = String::from_utf8_lossy(&tree::read(header)?).into_owned();
    tree::write(&folder.join("kernel-abi").join(name), structures_as_macros(&text))
}

/// rdma-core puts a driver's structure `NAME` behind its own by the macro `_STRUCT_NAME`, which is that structure without a name.
fn structures_as_macros(header: &str) -> String {
    let (mut macros, mut depth) = (String::new(), 0);
    for line in header.lines() {
        let mut line = line.split("//").next().unwrap_or(line).to_owned();
        if depth == 0 {
            let [kind @ ("struct" | "union"), name, "{", ..] =
                Vec::from_iter(line.split_whitespace())[..]
            else {
                continue;
            };
            line = format!("#define _STRUCT_{name} {kind} {{");
        }
        depth = (depth + line.matches('{').count()).saturating_sub(line.matches('}').count());
        macros += &if depth == 0 {
            format!("{}\n", line.trim_end().trim_end_matches(';'))
        } else {
            format!("{line} \\\n")
        };
    }
    macros
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_structure_becomes_one_macro() {
        let header = "enum { A };\nstruct a {\nunion {\nint b; // c\n};\n} __packed;\nstruct d;\n";
        let macros = "#define _STRUCT_a struct { \\\nunion { \\\nint b;  \\\n}; \\\n} __packed\n";
        assert_eq!(super::structures_as_macros(header), macros);
    }
}
