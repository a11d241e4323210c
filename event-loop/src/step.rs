//! The requests with which a test drives a run.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A request that is answered only once the run has got somewhere.
#[derive(Debug, Serialize, Deserialize)]
pub enum TestStep {
    /// Runs a line of the shell in the guest of that name.
    Exec {
        node: Option<String>,
        line: String,
        within: Option<Duration>,
    },
    AwaitMark {
        name: String,
        within: Option<Duration>,
    },
    AwaitEvent {
        pattern: String,
        within: Option<Duration>,
    },
    End {
        kill: bool,
    },
}

/// Where the answer to a step goes. One that is dropped says that there will be none.
#[derive(Debug)]
pub struct Reply(pub(crate) Option<UnixStream>);

impl Reply {
    pub fn send(mut self, answer: Result<Value, String>) {
        self.write(answer);
    }

    fn write(&mut self, answer: Result<Value, String>) {
        if let Some(mut socket) = self.0.take() {
            let _ = socket.write_all(json!(answer).to_string().as_bytes());
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.write(Err(
            "the run has ended, has not started its scripts, or is no `rnicsim run`".into()
        ));
    }
}
