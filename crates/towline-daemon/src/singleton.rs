//! One daemon for each user, by a lock that the system releases.

use std::fs::File;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use towline_model::Failure;
use towline_process::Birth;
use towline_process::local::write_at;
use towline_session::Home;

use crate::StartError;

/// For the holder to write who it is, or for a process that only looked at the lock to let go.
const ATTEMPTS: usize = 50;
const PAUSE: Duration = Duration::from_millis(10);

/// What the lock file says. Only the lock itself shows that it is still true.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Holder {
    pid: u32,
    /// Of HTTP.
    port: Option<u16>,
    started_at: String,
    on_demand: bool,
    process_identity: Option<Birth>,
}

pub(crate) struct Singleton(File);

impl Singleton {
    /// A daemon that the user starts takes the place of one that was started on demand.
    pub(crate) async fn take(home: &Home, on_demand: bool) -> Result<Self, StartError> {
        for _ in 0..ATTEMPTS {
            if let Some(lock) = home.try_daemon_lock()? {
                let _ = lock.set_len(0);
                return Ok(Self(lock));
            }
            let said = std::fs::read(home.daemon_lock()).unwrap_or_default();
            match serde_json::from_slice(&said) {
                Ok(Holder { pid, on_demand: true, process_identity: Some(birth), .. })
                    if !on_demand =>
                {
                    towline_process::retire(pid, &birth, Duration::from_secs(5)).await;
                }
                Ok(Holder { pid, port, .. }) if home.has_daemon() => {
                    return Err(StartError::Running { pid, port });
                }
                Ok(_) | Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
        Err(Failure::runtime(format_args!(
            "{} is locked by a process that does not answer",
            home.daemon_lock().display()
        ))
        .into())
    }

    pub(crate) fn publish(&self, port: Option<u16>, on_demand: bool) {
        let started_at = towline_model::time_text(jiff::Timestamp::now());
        let holder = Holder {
            pid: std::process::id(),
            port,
            started_at,
            on_demand,
            process_identity: Birth::own(),
        };
        // It only informs.
        let _ = write_at(&self.0, format!("{}\n", serde_json::json!(holder)).as_bytes(), 0);
    }
}
