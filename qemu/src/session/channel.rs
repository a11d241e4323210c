//! What a guest's agent has been asked, and has not answered yet.

use setup::agent::GuestCommand;

/// A command that the host waits for the answer to. All but the first are as in [`GuestCommand`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Made by starting the guest.
    Boot,
    Kill,
    Rest,
    Scan,
    Describe,
    Stamp,
    Timers,
    Unload,
    Leaks,
}

impl Request {
    /// What asks for it.
    pub fn command(self) -> Option<GuestCommand> {
        Some(match self {
            Request::Boot => return None,
            Request::Kill => GuestCommand::Kill,
            Request::Rest => GuestCommand::Rest,
            Request::Scan => GuestCommand::Scan,
            Request::Describe => GuestCommand::Describe,
            Request::Stamp => GuestCommand::Stamp,
            Request::Timers => GuestCommand::Timers,
            Request::Unload => GuestCommand::Unload,
            Request::Leaks => GuestCommand::Leaks,
        })
    }

    /// What a guest that never answers did not do.
    pub fn deed(self) -> &'static str {
        match self {
            Request::Boot => "come up",
            Request::Kill | Request::Rest => "kill its script",
            Request::Scan | Request::Describe => "list its tasks",
            Request::Stamp => "get its kernel log to the console",
            Request::Timers => "say how long its timers are",
            Request::Unload => "unload its driver",
            Request::Leaks => "scan its memory for leaks",
        }
    }
}

/// The requests that a guest has not answered, the oldest first.
#[derive(Default)]
pub struct GuestChannel(Vec<Request>);

impl GuestChannel {
    pub fn asked(&mut self, request: Request) {
        self.0.push(request);
    }

    pub fn owes(&self, request: Request) -> bool {
        self.0.contains(&request)
    }

    pub fn answered(&mut self, request: Request) {
        self.answered_one_of(&[request]);
    }

    /// Takes the oldest of these requests as answered, and says which that was.
    pub fn answered_one_of(&mut self, requests: &[Request]) -> Option<Request> {
        let place = self.0.iter().position(|owed| requests.contains(owed))?;
        Some(self.0.remove(place))
    }
}
