//! Mistakes to plant on the failure paths of `iw_cxgb4`, as edits of Debian's `cm.c`.
//!
//! One module has them all, and its parameter `planted` says which is made.

pub mod losses;

use crate::support::{repo, rnicsim, said};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// What the driver logs when it makes its mistake.
pub const MADE: &str = "planted: the mistake is made";

/// What happens to a statement.
#[derive(Clone, Copy)]
pub enum Edit {
    Omit,
    Repeat,
    /// This statement comes before it.
    After(&'static str),
}

impl Edit {
    /// What stands in place of `statement`. The mistake is made if `made` is true.
    fn of(self, statement: &str, made: &str) -> String {
        match self {
            Edit::Omit => format!("\t{{ if (!{made}) {statement} }}"),
            Edit::Repeat => format!("\t{{ if ({made}) {statement} {statement} }}"),
            Edit::After(first) => format!("\t{{ if ({made}) {first} {statement} }}"),
        }
    }
}

/// An edit of the driver.
pub struct Plant {
    pub name: &'static str,
    /// The statement: its function, the function that it calls, and which such call it is there, from 1.
    pub place: (&'static str, &'static str, usize),
    pub edit: Edit,
}

pub struct Mistake {
    pub plant: Plant,
    /// The file in `scenarios/` that reaches it.
    pub scenario: &'static str,
    /// What a reason of the failed audit says. `None` if it leaves no trace on a stock kernel.
    pub trace: Option<&'static str>,
}

const TID_LEFT: Option<&str> = Some("audit: the card still holds tid");
const STUCK: Option<&str> = Some("is stuck in");
const UNLOAD_STUCK: Option<&str> = Some("audit: the driver's unload did not end");
const REPORTED: Option<&str> = Some("the kernel reports: ");

#[rustfmt::skip]
pub const MISTAKES: &[Mistake] = &[
    // Tids.
    Mistake { plant: Plant { name: "tid-kept-after-refusal", place: ("act_open_rpl", "cxgb4_remove_tid", 1), edit: Edit::Omit }, scenario: "refused", trace: TID_LEFT },
    Mistake { plant: Plant { name: "tid-kept-at-retry", place: ("peer_abort", "cxgb4_remove_tid", 1), edit: Edit::Omit }, scenario: "reset-at-request", trace: TID_LEFT },
    Mistake { plant: Plant { name: "tid-kept-for-unroutable-syn", place: ("reject_cr", "release_tid", 1), edit: Edit::Omit }, scenario: "no-route", trace: TID_LEFT },
    Mistake { plant: Plant { name: "atid-stays-in-table", place: ("act_open_rpl", "xa_erase_irq", 2), edit: Edit::Omit }, scenario: "refused", trace: REPORTED },
    Mistake { plant: Plant { name: "tid-stays-in-table", place: ("peer_abort", "xa_erase_irq", 1), edit: Edit::Omit }, scenario: "reset-at-request", trace: UNLOAD_STUCK },
    // References.
    Mistake { plant: Plant { name: "endpoint-kept-after-abort", place: ("abort_rpl", "c4iw_put_ep", 1), edit: Edit::Omit }, scenario: "silent-client", trace: UNLOAD_STUCK },
    Mistake { plant: Plant { name: "endpoint-kept-after-reset", place: ("peer_abort", "c4iw_put_ep", 3), edit: Edit::Omit }, scenario: "reset-in-transfer", trace: STUCK },
    Mistake { plant: Plant { name: "endpoint-kept-after-close", place: ("close_con_rpl", "release_ep_resources", 1), edit: Edit::Omit }, scenario: "fin-at-request", trace: STUCK },
    Mistake { plant: Plant { name: "endpoint-put-twice-at-time-out", place: ("process_timeout", "c4iw_put_ep", 1), edit: Edit::Repeat }, scenario: "silent-client", trace: REPORTED },
    Mistake { plant: Plant { name: "next-hop-kept", place: ("act_open_rpl", "cxgb4_l2t_release", 2), edit: Edit::Omit }, scenario: "refused", trace: UNLOAD_STUCK },
    Mistake { plant: Plant { name: "route-kept", place: ("act_open_rpl", "dst_release", 2), edit: Edit::Omit }, scenario: "refused", trace: None },
    // Timers.
    Mistake { plant: Plant { name: "timer-runs-on-after-reset", place: ("peer_abort", "stop_ep_timer", 1), edit: Edit::Omit }, scenario: "reset-before-request", trace: REPORTED },
    Mistake { plant: Plant { name: "timer-never-started", place: ("pass_establish", "start_ep_timer", 1), edit: Edit::Omit }, scenario: "silent-client", trace: UNLOAD_STUCK },
    // Locks.
    Mistake { plant: Plant { name: "endpoint-stays-locked", place: ("process_timeout", "mutex_unlock", 1), edit: Edit::Omit }, scenario: "silent-server", trace: STUCK },
    Mistake { plant: Plant { name: "counters-stay-locked", place: ("act_open_rpl", "mutex_unlock", 1), edit: Edit::Omit }, scenario: "advice", trace: STUCK },
    Mistake { plant: Plant { name: "time-outs-stay-locked", place: ("process_timedout_eps", "spin_unlock_irq", 1), edit: Edit::Omit }, scenario: "silent-server", trace: Some("has hung") },
    // Upcalls.
    Mistake { plant: Plant { name: "refusal-untold", place: ("act_open_rpl", "connect_reply_upcall", 1), edit: Edit::Omit }, scenario: "refused", trace: STUCK },
    Mistake { plant: Plant { name: "rejection-untold", place: ("process_mpa_reply", "connect_reply_upcall", 1), edit: Edit::Omit }, scenario: "rejected", trace: REPORTED },
    // Buffers.
    Mistake { plant: Plant { name: "spare-buffers-freed-early", place: ("peer_abort", "dst_confirm", 1), edit: Edit::After("skb_queue_purge(&ep->com.ep_skb_list);") }, scenario: "reset-in-transfer", trace: REPORTED },
    Mistake { plant: Plant { name: "spare-buffers-kept", place: ("_c4iw_free_ep", "skb_queue_purge", 1), edit: Edit::Omit }, scenario: "rejected", trace: None },
];

/// Mistakes that the search was not tuned on, each with whether a stock kernel can show it.
#[rustfmt::skip]
pub const LATER: &[(Plant, bool)] = &[
    (Plant { name: "endpoint-kept-after-terminate", place: ("terminate", "c4iw_put_ep", 1), edit: Edit::Omit }, true),
    (Plant { name: "abort-untold", place: ("abort_rpl", "close_complete_upcall", 1), edit: Edit::Omit }, true),
    (Plant { name: "close-before-reply-untold", place: ("peer_close", "connect_reply_upcall", 1), edit: Edit::Omit }, true),
    (Plant { name: "reset-untold", place: ("peer_abort", "peer_abort_upcall", 1), edit: Edit::Omit }, true),
    (Plant { name: "endpoint-kept-after-failed-accept", place: ("c4iw_accept_cr", "c4iw_put_ep", 2), edit: Edit::Omit }, true),
    (Plant { name: "locked-after-failed-accept", place: ("c4iw_accept_cr", "mutex_unlock", 2), edit: Edit::Omit }, true),
    (Plant { name: "locked-after-late-advice", place: ("peer_abort", "mutex_unlock", 1), edit: Edit::Omit }, true),
    (Plant { name: "stid-stays-in-table", place: ("c4iw_create_listen", "xa_erase_irq", 1), edit: Edit::Omit }, true),
    (Plant { name: "id-kept-after-failed-listen", place: ("c4iw_create_listen", "deref_cm_id", 1), edit: Edit::Omit }, false),
    (Plant { name: "listener-kept-after-reset", place: ("peer_abort", "c4iw_put_ep", 1), edit: Edit::Omit }, false),
];

pub fn plants() -> impl Iterator<Item = &'static Plant> {
    MISTAKES.iter().map(|mistake| &mistake.plant).chain(LATER.iter().map(|(plant, _)| plant))
}

impl Mistake {
    pub fn named(name: &str) -> &'static Mistake {
        MISTAKES.iter().find(|mistake| mistake.plant.name == name).unwrap()
    }

    /// Its scenario as it is, in which the driver makes no mistake.
    pub fn control(&self) -> PathBuf {
        repo(&format!("tests/mistakes/scenarios/{}.toml", self.scenario))
    }

    /// Writes its scenario to `folder`, with the mistake switched on.
    pub fn armed(&self, folder: &Path) -> PathBuf {
        let arguments = "module-args.iw_cxgb4 = \"";
        let text = fs::read_to_string(self.control()).unwrap();
        let text = text.replace(arguments, &format!("{arguments}{} ", self.plant.parameter()));
        let path = folder.join(format!("{}.toml", self.plant.name));
        fs::write(&path, text).unwrap();
        path
    }
}

impl Plant {
    fn number(&self) -> usize {
        plants().position(|plant| plant.name == self.name).unwrap() + 1
    }

    /// The module's parameter that makes it.
    fn parameter(&self) -> String {
        format!("planted={}", self.number())
    }

    /// A line of a script that does the same.
    #[allow(dead_code, reason = "the search's benchmark uses it")]
    pub fn switch(&self) -> String {
        format!("echo {} >/sys/module/iw_cxgb4/parameters/planted", self.number())
    }

    /// Where its statement is in `source`.
    fn find(&self, source: &str) -> Range<usize> {
        let (function, call, nth) = self.place;
        let gone = || panic!("{}: the driver has no such statement any more", self.name);
        let definition = regex::Regex::new(&format!(r"(?m)^\w.*\b{function}\([^;{{]*\{{")).unwrap();
        let start = definition.find(source).unwrap_or_else(gone).end();
        let body = &source[start..start + source[start..].find("\n}").unwrap()];
        let statement = regex::Regex::new(&format!(r"(?m)^\t+(\(void\))?{call}\([^;]*;")).unwrap();
        let found = statement.find_iter(body).nth(nth - 1).unwrap_or_else(gone);
        start + found.start()..start + found.end()
    }
}

fn plant_all(source: &str) -> String {
    let mut places: Vec<_> = plants().map(|plant| (plant.find(source), plant)).collect();
    places.sort_by_key(|(place, _)| std::cmp::Reverse(place.start));
    let mut edited = source.to_owned();
    for (place, plant) in places {
        let (statement, made) = (&source[place.clone()], format!("made({})", plant.number()));
        edited.replace_range(place, &plant.edit.of(statement, &made));
    }
    format!(
        "static int made(int mistake);\n{edited}\n\
         static int planted;\nmodule_param(planted, int, 0644);\n\
         static int made(int mistake) {{ return planted == mistake && printk(KERN_INFO \"{MADE}\\n\"); }}\n"
    )
}

/// Builds the driver with all the mistakes in `folder`, and gives its path for `--module`.
pub fn build(folder: &Path) -> String {
    build_for("stock", folder)
}

/// The same, for the kernel of this name.
pub fn build_for(kernel: &str, folder: &Path) -> String {
    let driver = Driver::fetch(kernel, folder);
    driver.build(&plant_all(&driver.source))
}

/// A copy of Debian's driver.
pub struct Driver {
    kernel: String,
    folder: PathBuf,
    /// Its `cm.c` as it came.
    source: String,
}

impl Driver {
    pub fn fetch(kernel: &str, folder: &Path) -> Driver {
        let fetched =
            said(rnicsim().args(["kernel", "source", "--kernel", kernel]).arg(folder.join("src")));
        assert_eq!(fetched.status, 0, "{fetched:?}");
        let folder = folder.join("src/drivers/infiniband/hw/cxgb4");
        Driver {
            kernel: kernel.into(),
            source: fs::read_to_string(folder.join("cm.c")).unwrap(),
            folder,
        }
    }

    fn build(&self, source: &str) -> String {
        fs::write(self.folder.join("cm.c"), source).unwrap();
        let made =
            said(rnicsim().args(["kernel", "make", "--kernel", &self.kernel]).arg(&self.folder));
        assert_eq!(made.status, 0, "{made:?}");
        self.folder.join("iw_cxgb4.ko").display().to_string()
    }

    /// As a patch would make that one mistake.
    #[allow(dead_code, reason = "the search's benchmark uses it")]
    pub fn build_with_only(&self, plant: &Plant) -> String {
        let (place, mut edited) = (plant.find(&self.source), self.source.clone());
        edited.replace_range(place.clone(), &plant.edit.of(&self.source[place], "1"));
        self.build(&edited)
    }
}
