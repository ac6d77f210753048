//! Starting supervised sessions: by `run`, by a tower, or as forks.

use std::path::PathBuf;

use towline_acp::{Mode, Rules};
use towline_model::Failure;
use towline_model::api::{Profile, SESSION_PREFIX, codes, rules};
use towline_model::credential::new_id;
use towline_model::runtime::{CUSTOM, Hosting, ZELLIJ};

use super::{Host, Plan};
use crate::config::{Config, read_mcp_config};
use crate::owner::{Birth, Setting};
use crate::store::Head;
use crate::terminal::{Guest, zellij};
use crate::{Limits, Outfit, Tie, change_setting};

/// The session that somebody wants to be running.
#[derive(Clone, Default)]
pub struct Wish {
    /// A name, or where the limits allow one a command line.
    pub agent: String,
    /// What `custom` or `zellij` is to host.
    pub hosting: Hosting,
    /// Absolute.
    pub cwd: PathBuf,
    /// A session of that name in another directory will do.
    pub any_cwd: bool,
    /// By default the agent's, with a number.
    pub name: Option<String>,
    /// These three win over the profile's.
    pub model: Option<String>,
    /// The permission mode.
    pub mode: Option<Mode>,
    /// The permission rules.
    pub rules: Option<Rules>,
    /// A file of MCP servers, in place of the config's.
    pub mcp_config: Option<PathBuf>,
    /// For a new session.
    pub profile: Option<Profile>,
    /// Who it is to be on a tower.
    pub tie: Option<Tie>,
}

/// A supervised session.
pub struct Running {
    /// Its record.
    pub head: Head,
    /// It was there already.
    pub rejoined: bool,
    /// What the user should know.
    pub notices: Vec<String>,
}

impl Tie {
    /// With an id of its own.
    pub fn new(node: &str, domain: &str) -> Self {
        Self { id: new_id(SESSION_PREFIX), node: node.into(), domain: domain.into() }
    }
}

impl Host {
    /// Starts the session, or rejoins the one of that name.
    pub async fn run(&self, wish: Wish, limits: &Limits) -> Result<Running, Failure> {
        let (stem, mut plan) = self.plan_runtime(&wish, limits).await?;
        let (name, _naming) = self.claim_name(wish.name.as_deref(), &stem).await?;
        if let Some(head) = self.find_open(&name, &wish.cwd)? {
            let same_place = wish.any_cwd || head.cwd == plan.spec.setup.cwd;
            let same = same_place && head.is_for(&plan.spec.setup.agent.identity);
            return self.rejoin(head, same, wish, limits).await;
        }
        let Profile { model, permissions, policy, .. } = wish.profile.clone().unwrap_or_default();
        // A profile never loosens a machine that is set to refuse everything.
        plan.job.mode =
            permissions.filter(|_| plan.job.mode != Mode::DenyAll).unwrap_or(plan.job.mode);
        plan.job.rules = rules(policy.as_ref())?.unwrap_or_default();
        let usual = plan.job.rules.clone();
        if limits
            .check_job(&crate::owner::Job { mode: plan.job.mode, ..Default::default() })
            .is_err()
        {
            plan.job.mode = limits.mode;
        }
        limits.loosen(
            &mut plan.job,
            wish.mode,
            wish.rules.map(|rules| rules.with_refusals_of(&usual)),
        )?;
        choose_servers(&mut plan, wish.mcp_config)?;
        let setup = &mut plan.spec.setup;
        setup.tuning.model = wish.model.or(model);
        setup.outfit = Outfit {
            profile: wish.profile,
            instance: None,
            tie: wish.tie,
            custom: !wish.hosting.command.is_empty(),
        };
        let family = setup.family();
        let notice = setup.outfit.choose_instance(&self.home, family);
        let mut running = self.bear(plan, name, None).await?;
        running.notices.extend(notice);
        Ok(running)
    }

    /// Also gives a word for it. Whoever made the wish has checked that it may name a command.
    async fn plan_runtime(&self, wish: &Wish, limits: &Limits) -> Result<(String, Plan), Failure> {
        let Hosting { command, pty, zellij_session: session, pane } = &wish.hosting;
        let (for_custom, for_zellij) =
            (*pty || !command.is_empty(), session.is_some() || pane.is_some());
        let config = || Config::load(&self.home, &wish.cwd)?.trusted();
        let (stem, agent) = match (&*wish.agent.to_lowercase(), command.first()) {
            (name, _) if for_custom && name != CUSTOM || for_zellij && name != ZELLIJ => {
                return Err(Failure::usage(
                    "A command and --pty go with `custom`, and --session and --pane with `zellij`",
                ));
            }
            (CUSTOM, Some(program)) => {
                let hosted = pty.then(|| Guest::Command(command.clone()).agent(&self.program));
                (
                    program.rsplit('/').next().unwrap_or(CUSTOM),
                    hosted.unwrap_or_else(|| command.clone().into()),
                )
            }
            (CUSTOM, None) if *pty || !config()?.agents.contains_key(CUSTOM) => {
                return Err(Failure::usage(
                    "`custom` needs a command: towline run custom [--pty] -- COMMAND",
                ));
            }
            (ZELLIJ, _) => {
                let guest =
                    zellij::guest(session.as_deref(), wish.name.as_deref(), pane.as_deref());
                (ZELLIJ, guest.await?.agent(&self.program))
            }
            _ => return limits.plan_new(self, Some(&wish.agent), &wish.cwd),
        };
        Ok((stem.into(), self.plan_new(&config()?, agent, &wish.cwd)))
    }

    /// Work that was meant for one agent or directory must not go to another.
    async fn rejoin(
        &self,
        head: Head,
        same: bool,
        wish: Wish,
        limits: &Limits,
    ) -> Result<Running, Failure> {
        let (files, name) = (self.files(&head), head.name.as_deref().unwrap_or_default());
        let unshared = wish.tie.filter(|new| {
            files.outfit().is_ok_and(|outfit| outfit.tie.is_none_or(|tie| tie.node != new.node))
        });
        if unshared.is_some() && !limits.any_command {
            return Err(Failure::runtime(format_args!("The name {name} is taken on that node"))
                .with_detail(codes::CONFLICT));
        }
        if !same {
            return Err(Failure::usage(format_args!(
                "{name} is a session of `{}` in {}; attach to it, stop it, or choose another name",
                head.agent_command,
                head.cwd.display()
            )));
        }
        let mut plan = self.plan_afresh(&head)?;
        limits.loosen(&mut plan.job, wish.mode, wish.rules)?;
        if wish.mcp_config.is_some()
            && files.lease_holder().is_some()
            && plan.spec.mcp_config != wish.mcp_config
        {
            return Err(Failure::usage(format_args!(
                "Session {name} is live, and keeps the MCP servers that it has"
            )));
        }
        choose_servers(&mut plan, wish.mcp_config)?;
        unshared.map(|tie| files.share(tie)).transpose()?;
        self.supervise(&plan).await?;
        if let Some(model) = wish.model {
            change_setting(&plan.spec, &self.program, Setting::Model(model)).await?;
        }
        Ok(Running { head, rejoined: true, notices: Vec::new() })
    }

    /// Starts a session that remembers `parent`'s conversation, and has what that was given.
    pub async fn fork(
        &self,
        parent: &Head,
        name: Option<&str>,
        mode: Option<Mode>,
        rules: Option<Rules>,
    ) -> Result<Running, Failure> {
        if parent.has_terminal() {
            return Err(Failure::usage("A program on a terminal has no conversation to fork"));
        }
        let mut plan = self.plan_afresh(parent)?;
        Limits::NONE.loosen(&mut plan.job, mode, rules)?;
        let stem = format!("{}-fork", parent.name.as_deref().unwrap_or("session"));
        let (name, _naming) = self.claim_name(name, &stem).await?;
        if self.find_open(&name, &parent.cwd)?.is_some() {
            return Err(Failure::usage(format_args!("There is a session called {name} already")));
        }
        let (earlier, outfit) = (self.files(parent).outfit()?, &mut plan.spec.setup.outfit);
        *outfit = Outfit {
            tie: earlier.tie.as_ref().map(|tie| Tie::new(&tie.node, &tie.domain)),
            ..earlier.clone()
        };
        outfit.inherit_instance(&self.home, &earlier)?;
        self.bear(plan, name, Some(parent.acpx_record_id.clone())).await
    }

    async fn claim_name(
        &self,
        chosen: Option<&str>,
        stem: &str,
    ) -> Result<(String, std::fs::File), Failure> {
        match chosen {
            Some(name) => Ok((name.to_owned(), self.lock_name(name).await?)),
            None => self.fresh_name(stem),
        }
    }

    async fn bear(
        &self,
        plan: Plan,
        name: String,
        fork_of: Option<String>,
    ) -> Result<Running, Failure> {
        let (birth, outfit) = (
            Birth { name: Some(name), fork_of, job: plan.job, supervised: true },
            plan.spec.setup.outfit.clone(),
        );
        let made = self
            .create(plan.spec, birth)
            .await
            .inspect_err(|_| outfit.discard_instance(&self.home))?;
        Ok(Running { head: self.find(&made.id, None)?, rejoined: false, notices: made.notices })
    }
}

fn choose_servers(plan: &mut Plan, file: Option<PathBuf>) -> Result<(), Failure> {
    if let Some(path) = file {
        (plan.spec.setup.mcp_servers, plan.spec.mcp_config) = (read_mcp_config(&path)?, Some(path));
    }
    Ok(())
}
