//! Shows the slow steps of set-up: a line each on a terminal, and their start and end in a log.

use error::Result;
use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressStyle};
use std::fmt::Display;
use std::io::{IsTerminal, Read, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(120);
const DOWNLOAD_STYLE: &str = "{spinner} {msg:45} [{bar:20}] {bytes} of {total_bytes}";
const COUNT_STYLE: &str = "{spinner} {msg:45} [{bar:20}] {percent}%, {elapsed}";
/// How often a long step is counted.
const COUNT_TICK: Duration = Duration::from_secs(10);

static LINES: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints a line above those of the steps that are under way.
pub fn note(text: impl Display) {
    let _ = LINES.suspend(|| writeln!(std::io::stderr(), "Set-up: {text}"));
}

/// A step that is under way.
pub struct Activity {
    line: ProgressBar,
    downloaded: AtomicU64,
}

/// Does `work` as the step `what`.
pub fn show(what: &str, work: impl FnOnce(&Activity) -> Result<()>) -> Result<()> {
    let start = Instant::now();
    let line = LINES.add(ProgressBar::new_spinner().with_message(format!("Set-up: {what}")));
    line.enable_steady_tick(TICK);
    if !std::io::stderr().is_terminal() {
        note(format_args!("{what} ..."));
    }
    let step = Activity { line, downloaded: AtomicU64::new(0) };
    let result = work(&step);
    step.line.finish_and_clear();
    LINES.remove(&step.line);
    result?;
    let seconds = start.elapsed().as_secs_f64();
    match step.downloaded.into_inner() {
        0 => note(format_args!("{what}: done in {seconds:.0} s")),
        bytes => {
            note(format_args!("{what}: done in {seconds:.0} s, {} fetched", HumanBytes(bytes)))
        }
    }
    Ok(())
}

/// Does `work`, and calls `look` at every `tick` meanwhile.
fn watch<T>(tick: Duration, mut look: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_until_done, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(tick) == Err(RecvTimeoutError::Timeout) {
                look();
            }
        });
        work()
    })
}

impl Activity {
    fn begin_bar(&self, style: &str, total: u64) -> &ProgressBar {
        let style = ProgressStyle::with_template(style).expect("the template is valid");
        self.line.set_length(total);
        self.line.set_position(0);
        self.line.set_style(style.progress_chars("=> "));
        &self.line
    }

    /// It is about to download so many more bytes.
    pub fn expect_download(&self, bytes: u64) {
        self.downloaded.fetch_add(bytes, Ordering::Relaxed);
        self.begin_bar(DOWNLOAD_STYLE, bytes);
    }

    /// `download`, whose bytes move the bar as they are read.
    pub fn counting(&self, download: impl Read) -> impl Read {
        self.line.wrap_read(download)
    }

    /// Does `work`, which takes minutes, and shows how near `done` is to about `total`. A log gets each tenth.
    pub fn count<T>(
        &self,
        total: u64,
        done: impl Fn() -> u64 + Sync,
        work: impl FnOnce() -> T,
    ) -> T {
        let line = self.begin_bar(COUNT_STYLE, total);
        let look = || {
            let done = done().min(total - 1);
            let tenths = done * 10 / total;
            if tenths > line.position() * 10 / total && !std::io::stderr().is_terminal() {
                note(format_args!("{}% done", tenths * 10));
            }
            line.set_position(done);
        };
        watch(COUNT_TICK, look, work)
    }
}
