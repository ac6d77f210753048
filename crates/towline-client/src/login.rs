//! Which tower this user is signed in to, and the one that `towline up` runs.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use towline_model::Failure;
use towline_model::api::Address;
use towline_process::{Birth, Liveness};
use towline_session::{Home, Outfit, read_json, write_json};

/// A user's credential for a tower.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Login {
    /// The tower.
    pub tower: Address,
    /// The user's name there.
    pub user: String,
    /// Their token.
    pub token: String,
}

impl Login {
    fn path(home: &Home) -> PathBuf {
        home.own("login.json")
    }

    /// Whether this process was started by an agent that is on a tower. Such a one is not given its
    /// user's login, with which it could approve its own requests.
    pub fn is_withheld() -> bool {
        std::env::var_os(Outfit::VARIABLES[0]).is_some()
    }

    /// `None` if the user is not signed in.
    pub fn find(home: &Home) -> Result<Option<Self>, Failure> {
        if Self::is_withheld() { Ok(None) } else { Ok(read_json(&Self::path(home))?) }
    }

    /// Signs the user in.
    pub fn save(&self, home: &Home) -> Result<(), Failure> {
        Ok(write_json(&Self::path(home), self)?)
    }

    /// Signs them out.
    pub fn forget(home: &Home) -> Result<(), Failure> {
        std::fs::remove_file(Self::path(home)).map_err(Failure::runtime)
    }
}

/// The last process that was the local tower.
#[derive(Serialize, Deserialize)]
pub struct LocalTower {
    /// Its id.
    pub pid: u32,
    /// What tells it from a later process of that id.
    pub birth: Option<Birth>,
    /// Where it listened.
    pub address: std::net::SocketAddr,
}

impl LocalTower {
    fn path(home: &Home) -> PathBuf {
        home.own("tower").join("process.json")
    }

    /// Alive or not.
    pub fn last(home: &Home) -> Option<Self> {
        read_json(&Self::path(home)).ok()?
    }

    /// If it is alive.
    pub fn running(home: &Home) -> Option<Self> {
        Self::last(home)
            .filter(|tower| Liveness::of(tower.pid, tower.birth.as_ref()) != Liveness::Gone)
    }

    /// Says that this process is it.
    pub fn announce(home: &Home, address: std::net::SocketAddr) -> Result<(), Failure> {
        Ok(write_json(
            &Self::path(home),
            &Self { pid: std::process::id(), birth: Birth::own(), address },
        )?)
    }
}
