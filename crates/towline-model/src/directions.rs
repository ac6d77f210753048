use std::collections::HashSet;

use towline_acp::json::JsonBuf;
use towline_acp::wire::{Direction, Frame, Kind};

/// Works out which way the frames of a journal went, which acpx's format does not say.
#[derive(Debug, Default)]
pub struct Directions {
    asked_by_agent: HashSet<JsonBuf>,
}

const CLIENT_METHODS: [&str; 13] = [
    towline_acp::STEERING,
    "initialize",
    "authenticate",
    "session/new",
    "session/load",
    "session/resume",
    "session/fork",
    "session/prompt",
    "session/cancel",
    "session/close",
    "session/set_mode",
    "session/set_model",
    "session/set_config_option",
];

impl Directions {
    /// The direction of the next frame, as the client saw it.
    #[inline]
    pub fn of(&mut self, frame: &Frame) -> Direction {
        let sent = match frame.kind() {
            Kind::Notification => frame.is("session/cancel"),
            Kind::Request if CLIENT_METHODS.iter().any(|method| frame.is(method)) => true,
            Kind::Request => {
                self.asked_by_agent.insert(frame.id().to_buf());
                false
            }
            // Both sides count from zero, so the prompt may share its id with an open request.
            Kind::Response if frame.result().get("stopReason").exists() => false,
            Kind::Response => self.asked_by_agent.remove(&frame.id().to_buf()),
        };
        if sent { Direction::Sent } else { Direction::Received }
    }
}
