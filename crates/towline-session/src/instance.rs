//! A home of its own for one session's agent, so that instances share nothing but their sign-in.
//!
//! The user's settings are copied into it at each start, and the profile's files laid over them. The
//! user's own files are only read.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use towline_acp::catalogue::{Family, HomeLayout};
use towline_process::create_private_folder;

use crate::store::{At, StoreError};
use crate::{Home, Outfit, write_private};

/// Any agent that has an instance finds its folder here.
const INSTANCE_VARIABLE: &str = "TOWLINE_INSTANCE_HOME";
/// Links are followed, and could go round.
const DEEPEST: usize = 12;

impl Outfit {
    fn folder(&self, home: &Home) -> Option<PathBuf> {
        Some(home.own("instances").join(self.instance.as_ref()?))
    }

    /// The profile's files for `agent`, by their paths in its home.
    fn files_for<'a>(&'a self, agent: &'a str) -> impl Iterator<Item = (&'a str, &'a String)> {
        let files = self.profile.iter().flat_map(|profile| &profile.files);
        files.filter_map(move |(path, text)| {
            Some((path.strip_prefix(agent)?.strip_prefix('/')?, text))
        })
    }

    /// Gives a new session an instance if it needs one. Returns why it has none, if it should have.
    pub(crate) fn choose_instance(&mut self, home: &Home, family: Family) -> Option<String> {
        let layout = family.home_layout();
        let has_files =
            self.files_for(layout.map_or("custom", |layout| layout.agent)).next().is_some();
        let keyring = layout.filter(|layout| signs_in_by_keyring(home, layout));
        let wanted = has_files
            || self.custom && layout.is_none()
            || layout.is_some_and(|layout| layout.always) && keyring.is_none();
        self.instance = wanted.then(|| towline_model::credential::new_id(""));
        keyring.filter(|_| !wanted).map(|_| "Codex keeps its sign-in in the keyring, for its usual home alone, so this session uses that home".into())
    }

    /// Brings the instance up to date, and gives the variables that lead its agent there.
    pub(crate) fn furnish(
        &self,
        home: &Home,
        family: Family,
    ) -> Result<Vec<(&'static str, OsString)>, StoreError> {
        let Some(root) = self.folder(home) else { return Ok(Vec::new()) };
        let mut variables = vec![(INSTANCE_VARIABLE, root.clone().into())];
        if let Some(layout) = family.home_layout() {
            variables.extend(self.furnish_as(home, layout, &root)?);
            return Ok(variables);
        }
        self.lay_files("custom", &root, &[])?;
        // An unknown command may well start one of these, as a wrapper or a shell does.
        for layout in [Family::Codex, Family::Gemini, Family::OpenClaw]
            .into_iter()
            .flat_map(Family::home_layout)
        {
            if !signs_in_by_keyring(home, &layout) {
                variables.extend(self.furnish_as(
                    home,
                    layout,
                    &root.join(".homes").join(layout.agent),
                )?);
            }
        }
        Ok(variables)
    }

    fn furnish_as(
        &self,
        home: &Home,
        layout: HomeLayout,
        root: &Path,
    ) -> Result<Vec<(&'static str, OsString)>, StoreError> {
        let folder = root.join(layout.within);
        create_private_folder(&folder).at(&folder)?;
        take_from_user(&users_folder(home, &layout), &folder, &layout)?;
        self.lay_files(layout.agent, &folder, layout.shared_sign_in)?;
        let others = layout.variables.iter().map(|(name, value)| (*name, value.into()));
        Ok(others.chain([(layout.variable, root.into())]).collect())
    }

    fn lay_files(&self, agent: &str, folder: &Path, sign_in: &[&str]) -> Result<(), StoreError> {
        create_private_folder(folder).at(folder)?;
        for (name, text) in self.files_for(agent) {
            let path = folder.join(name);
            // That would write through a link, into the user's own home.
            if sign_in.iter().chain([&".homes"]).any(|linked| Path::new(name).starts_with(linked)) {
                return Err(io::Error::other("a profile cannot replace the user's sign-in"))
                    .at(&path);
            }
            write_private(&path, text.as_bytes()).at(&path)?;
        }
        Ok(())
    }

    /// Starts this instance as a copy of `parent`'s, so that the agent can fork the conversation in it.
    pub(crate) fn inherit_instance(
        &mut self,
        home: &Home,
        parent: &Self,
    ) -> Result<(), StoreError> {
        self.instance = parent.instance.as_ref().map(|_| towline_model::credential::new_id(""));
        match parent.folder(home).zip(self.folder(home)) {
            Some((from, to)) => copy(&from, &to, Links::Skip, DEEPEST),
            None => Ok(()),
        }
    }

    pub(crate) fn discard_instance(&self, home: &Home) {
        // One that stays only takes up room.
        self.folder(home).map(fs::remove_dir_all);
    }
}

fn users_folder(home: &Home, layout: &HomeLayout) -> PathBuf {
    let chosen = std::env::var_os(layout.variable).filter(|path| !path.is_empty());
    chosen.map_or_else(|| home.user_home().join(layout.usual), PathBuf::from).join(layout.within)
}

/// Only Codex has this setting.
fn signs_in_by_keyring(home: &Home, layout: &HomeLayout) -> bool {
    let folder = users_folder(home, layout);
    let config = fs::read_to_string(folder.join("config.toml")).unwrap_or_default();
    let store =
        config.lines().find_map(|line| line.trim().strip_prefix("cli_auth_credentials_store"));
    store.is_some_and(|store| {
        store.contains("keyring") || store.contains("auto") && !folder.join("auth.json").exists()
    })
}

fn take_from_user(theirs: &Path, ours: &Path, layout: &HomeLayout) -> Result<(), StoreError> {
    for entry in fs::read_dir(theirs).if_present(theirs)?.into_iter().flatten() {
        let name = entry.at(theirs)?.file_name();
        let (from, to, name) = (theirs.join(&name), ours.join(&name), name.to_string_lossy());
        let named = |pattern: &&str| {
            pattern.strip_prefix('*').map_or(*pattern == name, |ending| name.ends_with(ending))
        };
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        if layout.shared_sign_in.iter().any(named) && to.symlink_metadata().is_err() {
            std::os::unix::fs::symlink(&from, &to).at(&to)?;
        } else if layout.settings.iter().any(named)
            || layout.copied_sign_in.iter().any(named) && modified(&from) > modified(&to)
        {
            copy(&from, &to, Links::Follow, DEEPEST)?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Links {
    Follow,
    Skip,
}

/// What vanishes meanwhile, or is no file or folder, is left out.
fn copy(from: &Path, to: &Path, links: Links, depth: usize) -> Result<(), StoreError> {
    let found = if links == Links::Follow { from.metadata() } else { from.symlink_metadata() };
    let Some(found) = found.if_present(from)?.filter(|_| depth > 0) else { return Ok(()) };
    if found.is_dir() {
        create_private_folder(to).at(to)?;
        for entry in fs::read_dir(from).if_present(from)?.into_iter().flatten() {
            let name = entry.at(from)?.file_name();
            copy(&from.join(&name), &to.join(&name), links, depth - 1)?;
        }
    } else if found.is_file() {
        // The earlier copy may be read-only.
        fs::remove_file(to).if_present(to)?;
        fs::copy(from, to).if_present(to)?;
    }
    Ok(())
}
