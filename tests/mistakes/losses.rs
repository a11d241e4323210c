//! Mistakes that show only when the card is lost: its firmware dies, or it is removed or reset.
//!
//! They test a search's triage. Each hang also blocks the device's removal, and each warning can come
//! in one run with a defect of the stock driver's. One module for each driver has all of its mistakes.

use super::MADE;
use crate::support::{repo, rnicsim, said};
use Symptom::{Hang, Warning};
use std::fs;
use std::path::Path;

pub struct Driver {
    pub module: &'static str,
    /// Below `drivers/infiniband/hw`.
    folder: &'static str,
    /// The file that gets the parameter `planted`.
    main: &'static str,
    /// The bundled scenario to search.
    scenario: &'static str,
    /// A function of that file, and what it is to begin with so that the mistakes know of the loss.
    watch: Option<(&'static str, &'static str)>,
}

pub static CXGB4: Driver = Driver {
    module: "iw_cxgb4",
    folder: "cxgb4",
    main: "device.c",
    scenario: "rping",
    watch: Some(("c4iw_uld_state_change", "told = new_state;")),
};
pub static IRDMA: Driver = Driver {
    module: "irdma",
    folder: "irdma",
    main: "main.c",
    scenario: "rping-x722",
    watch: None,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Symptom {
    Hang,
    Warning,
}

pub struct Loss {
    pub name: &'static str,
    pub driver: &'static Driver,
    file: &'static str,
    /// The function that begins with the mistake, and that its stack or report names.
    /// None is inlined: each is called through a pointer, or from another file.
    pub function: &'static str,
    pub symptom: Symptom,
    /// When it is made, in C.
    when: &'static str,
    /// An action that brings it about in mid-transfer.
    pub shown_by: &'static str,
}

#[rustfmt::skip]
pub static LOSSES: &[Loss] = &[
    Loss { name: "region-hangs-after-death", driver: &CXGB4, file: "mem.c", function: "c4iw_dereg_mr", symptom: Hang, when: "told == CXGB4_STATE_FATAL_ERROR", shown_by: "fatal" },
    Loss { name: "context-hangs-at-removal", driver: &CXGB4, file: "provider.c", function: "c4iw_dealloc_ucontext", symptom: Hang, when: "told == CXGB4_STATE_DETACH", shown_by: "unplug" },
    Loss { name: "listener-hangs-at-any-loss", driver: &CXGB4, file: "cm.c", function: "c4iw_destroy_listen", symptom: Hang, when: "told != CXGB4_STATE_UP", shown_by: "fatal" },
    Loss { name: "domain-warns-after-death", driver: &CXGB4, file: "provider.c", function: "c4iw_deallocate_pd", symptom: Warning, when: "told == CXGB4_STATE_FATAL_ERROR", shown_by: "fatal" },
    Loss { name: "tables-warn-at-reset", driver: &CXGB4, file: "resource.c", function: "c4iw_destroy_resource", symptom: Warning, when: "told == CXGB4_STATE_DOWN", shown_by: "reset" },

    Loss { name: "irdma-cq-hangs-at-reset", driver: &IRDMA, file: "verbs.c", function: "irdma_destroy_cq", symptom: Hang, when: "to_iwdev(ib_cq->device)->rf->reset", shown_by: "fatal" },
    Loss { name: "irdma-listener-hangs-at-any-loss", driver: &IRDMA, file: "cm.c", function: "irdma_destroy_listen", symptom: Hang, when: "!to_iwdev(cm_id->device)->iw_status", shown_by: "unplug" },
    Loss { name: "irdma-manager-hangs-at-reset", driver: &IRDMA, file: "cm.c", function: "irdma_cleanup_cm_core", symptom: Hang, when: "cm_core && cm_core->iwdev->rf->reset", shown_by: "fatal" },
    Loss { name: "irdma-context-warns-at-reset", driver: &IRDMA, file: "verbs.c", function: "irdma_dealloc_ucontext", symptom: Warning, when: "to_iwdev(context->device)->rf->reset", shown_by: "fatal" },
    Loss { name: "irdma-device-warns-at-reset", driver: &IRDMA, file: "verbs.c", function: "irdma_ib_dealloc_device", symptom: Warning, when: "to_iwdev(ibdev)->rf->reset", shown_by: "fatal" },
];

/// The value of `planted` that switches all of a driver's mistakes on.
pub const ALL: usize = 99;

impl Loss {
    /// The value of `planted` that switches it on.
    pub fn number(&self) -> usize {
        LOSSES.iter().position(|loss| loss.name == self.name).unwrap() + 1
    }

    /// Whether `text` has its function's name, and not just a longer one.
    pub fn is_named_in(&self, text: &str) -> bool {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == self.function)
    }

    fn statement(&self) -> String {
        let effect = match self.symptom {
            Hang => "DECLARE_COMPLETION_ONSTACK(never); wait_for_completion(&never);",
            Warning => "WARN_ON(1);",
        };
        format!("if (({}) && made({})) {{ {effect} }}", self.when, self.number())
    }
}

/// Has `function` in the file at `path` begin with `statement`.
fn begin_with(path: &Path, function: &str, statement: &str) {
    let mut source = fs::read_to_string(path).unwrap();
    let body = source.match_indices(&format!(" {function}(")).find_map(|(start, _)| {
        let (head, _) = source[start..].split_once("\n{")?;
        (head.ends_with(')') && !head.contains(';')).then_some(start + head.len() + "\n{".len())
    });
    source.insert_str(body.unwrap_or_else(|| panic!("{function} has gone")), statement);
    fs::write(path, format!("extern int told; int made(int mistake);\n{source}")).unwrap();
}

impl Driver {
    /// Its bundled scenario, whose script first sets `planted`. With `module-args` each would need a boot.
    pub fn armed(&self, planted: usize) -> String {
        let text = fs::read_to_string(repo(&format!("scenarios/{}.toml", self.scenario))).unwrap();
        let script = "run = '''\n";
        assert!(text.contains(script), "{text}");
        let switch = format!("echo {planted} >/sys/module/{}/parameters/planted", self.module);
        text.replace(script, &format!("{script}{switch}\n"))
    }

    pub fn losses(&self) -> impl Iterator<Item = &'static Loss> {
        LOSSES.iter().filter(|loss| loss.driver.module == self.module)
    }

    /// Plants its mistakes in its `source` folder.
    fn plant(&self, source: &Path) {
        for loss in self.losses() {
            begin_with(&source.join(loss.file), loss.function, &loss.statement());
        }
        let main = source.join(self.main);
        if let Some((function, statement)) = self.watch {
            begin_with(&main, function, statement);
        }
        let switch = format!(
            "int told;\nstatic int planted;\nmodule_param(planted, int, 0644);\nint made(int mistake);\n\
             int made(int mistake) {{ return (planted == mistake || planted == {ALL}) && printk(KERN_INFO \"{MADE}\\n\"); }}\n"
        );
        fs::write(&main, fs::read_to_string(&main).unwrap() + &switch).unwrap();
    }

    /// Builds it with its mistakes for `kernel` in `folder`, and gives its path for `--module`.
    pub fn build(&self, kernel: &str, folder: &Path) -> String {
        let fetched = said(rnicsim().args(["kernel", "source", "--kernel", kernel]).arg(folder));
        assert_eq!(fetched.status, 0, "{fetched:?}");
        let source = folder.join("drivers/infiniband/hw").join(self.folder);
        self.plant(&source);
        let made = said(rnicsim().args(["kernel", "make", "--kernel", kernel]).arg(&source));
        assert_eq!(made.status, 0, "{made:?}");
        source.join(format!("{}.ko", self.module)).display().to_string()
    }
}
