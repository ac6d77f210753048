//! Carrying out an [`Order`], from this machine's user or from its tower.

use towline_acp::json::JsonBuf;
use towline_model::terminal::{INPUT, INTERRUPT, Input};
use towline_model::{Done, Failure, Order, Sending, Standing, WaitingPrompt, prompt_text};

use super::Host;
use crate::link::Link;
use crate::owner::{Job, OwnerSpec, Setting, protocol};
use crate::store::{Files, Head};
use crate::{Limits, Queued, Sender, change_setting, check_block};

const LONGEST_ID: usize = 128;

impl Host {
    /// Has the session `head` do as `order` says, so far as `limits` allow.
    pub async fn obey(&self, head: &Head, order: Order, limits: &Limits) -> Result<Done, Failure> {
        let (files, mut done) = (self.files(head), Done::default());
        match order {
            Order::Send(sending) => return self.send(head, sending, limits).await,
            Order::Input(input) => files.type_in(&input).await?,
            // Its program may be busy with no turn running.
            Order::Cancel(None) if head.has_terminal() => {
                files.type_in(&Input::keys([INTERRUPT])).await?;
                done.cancelled = true;
            }
            Order::Cancel(word) => {
                done.turn = word.map(|word| files.find_turn(&word)).transpose()?.map(|(id, _)| id);
                done.cancelled = files.cancel(done.turn.as_deref()).await?;
            }
            Order::Stop if head.closed => {}
            Order::Stop => {
                let dropped = files.waiting_prompts().len();
                files.close().await?;
                done.notices.extend((dropped > 0).then(|| {
                    format!("{dropped} waiting prompts did not run; `towline logs` has their text")
                }));
            }
            Order::Answer(id, decision) => done.approval = files.answer(&id, decision).await?,
            Order::Set(key, value) => {
                let is_option =
                    files.load()?.record.config_options().iter().any(|option| option["id"] == key);
                let setting = match &*key {
                    "model" => Setting::Model(value),
                    "mode" if !is_option => Setting::Mode(value),
                    _ => Setting::Option(key, value),
                };
                limits.check_session(&files, Some(&setting))?;
                done.notices =
                    change_setting(&self.plan(head)?.spec, &self.program, setting).await?.notices;
            }
        }
        Ok(done)
    }

    /// Its questions wait in the inbox. Returns once it is on disk.
    async fn send(&self, head: &Head, sending: Sending, limits: &Limits) -> Result<Done, Failure> {
        let (files, Sending { id, prompt, steer, mode, rules }) = (self.files(head), sending);
        for (index, block) in prompt.blocks.iter().enumerate() {
            check_block(block)
                .map_err(|problem| Failure::usage(format_args!("prompt[{index}] {problem}")))?;
        }
        if let Some(id) = &id
            && files.has_had_turn(id)?
        {
            return Ok(Done { turn: Some(id.clone()), ..Done::default() });
        }
        let mut plan = self.plan(head)?;
        limits.loosen(&mut plan.job, mode, rules)?;
        if steer && let Some(turn) = files.steer(&prompt).await? {
            return Ok(Done { turn: Some(turn), steered: true, ..Done::default() });
        }
        let mut job = Job { wait_for_approval: true, ..plan.job }.with_prompt(prompt);
        job.request_id = id.unwrap_or(job.request_id);
        let (turn, spec) =
            (Some(job.request_id.clone()), OwnerSpec { takes_any_mcp: true, ..plan.spec });
        let mut notices = Queued::submit(&spec, &self.program, job, Sender::Leaving).await?.notices;
        notices
            .extend(steer.then(|| {
                "queued as a turn of its own, since no running turn could take it".into()
            }));
        Ok(Done { turn, notices, ..Done::default() })
    }
}

impl Files {
    async fn type_in(&self, input: &Input) -> Result<(), Failure> {
        let mut link = Link::existing(self).ok_or_else(protocol::no_terminal)?;
        link.call(INPUT, input).await.unwrap_or_else(|| Err(protocol::lost_before_ack()))
    }

    /// Whether a prompt was accepted under `id`, which a caller chose and must be fit to be an id.
    pub fn has_had_turn(&self, id: &str) -> Result<bool, Failure> {
        let fit = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\');
        if id.is_empty() || id.len() > LONGEST_ID || !id.bytes().all(fit) {
            return Err(Failure::usage(format_args!(
                "A turn's id must be one word of up to {LONGEST_ID} ASCII characters"
            )));
        }
        let mut had = false;
        crate::journal::for_each_aside_with(self, id, |aside| {
            had |= aside.request_id.as_deref() == Some(id)
        })?;
        Ok(had)
    }

    /// What can be set, as ACP's `configOptions`, with the agent's mode and model among them.
    pub async fn options(&self) -> Vec<serde_json::Value> {
        let asking =
            async { Link::existing(self)?.call::<Vec<_>>(protocol::SELECTORS, &()).await?.ok() };
        let live = tokio::time::timeout(super::listing::PATIENCE, asking).await.ok().flatten();
        let saved = self.load().map(|loaded| loaded.record.config_options());
        live.into_iter().chain(saved).flatten().collect()
    }

    /// How it stands, with its questions and its queue, but not its options.
    pub async fn standing(&self) -> Result<Standing, Failure> {
        let status = self.status().await?;
        let asks = status.state == towline_model::State::Waiting;
        let waiting = |job: Job| WaitingPrompt {
            text: prompt_text(JsonBuf::of(&job.prompt).json()),
            id: job.request_id,
            permissions: job.mode,
        };
        Ok(Standing {
            approvals: if asks { self.approvals().await } else { Vec::new() },
            queue: self.waiting_jobs().into_iter().map(waiting).collect(),
            supervised: self.launch()?.is_some(),
            status,
            ..Standing::default()
        })
    }
}
