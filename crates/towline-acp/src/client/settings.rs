//! A session's mode, model and options, as the agent last reported them.

use crate::json::{Json, JsonBuf};
use crate::schema::AvailableCommand;

/// What a session offers to change, and its present choices.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    modes: Option<Selector>,
    legacy_models: Option<Selector>,
    options: JsonBuf,
    commands: JsonBuf,
}

/// A choice of one among several. Ids are opaque.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    /// The id now chosen.
    pub current: Option<String>,
    /// What can be chosen.
    pub offers: Vec<Offer>,
}

/// One thing that a [`Selector`] offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// What to send.
    pub id: String,
    /// What to show.
    pub name: String,
}

/// One of a session's config options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigOption {
    /// What to send.
    pub id: String,
    /// What to show.
    pub name: String,
    /// `model`, `mode`, `thought_level` or another hint at its meaning.
    pub category: Option<String>,
    /// Whether it is a switch, whose values are `true` and `false`.
    pub boolean: bool,
    /// Its value, and the others.
    pub values: Selector,
}

impl Selector {
    fn read<'a>(current: Json<'_>, items: impl Iterator<Item = Json<'a>>, key: &str) -> Self {
        let offers = items.filter_map(|item| {
            let id = item.get(key).string()?;
            Some(Offer { name: item.get("name").string().unwrap_or_else(|| id.clone()), id })
        });
        let current = current.present().map(|id| id.string().unwrap_or_else(|| id.raw().into()));
        Self { current, offers: offers.collect() }
    }

    /// Whether `id` is on offer.
    pub fn has(&self, id: &str) -> bool {
        self.offers.iter().any(|offer| offer.id == id)
    }
}

impl ConfigOption {
    fn read(option: Json<'_>) -> Option<Self> {
        let id = option.get("id").string()?;
        // A value, or a group of them.
        let values = option.get("options").items();
        let values = values.flat_map(|item| [item].into_iter().chain(item.get("options").items()));
        Some(Self {
            name: option.get("name").string().unwrap_or_else(|| id.clone()),
            id,
            category: option.get("category").string(),
            boolean: option.get("type").is("boolean"),
            values: Selector::read(option.get("currentValue"), values, "value"),
        })
    }
}

impl Settings {
    /// The modes, whether the agent offers them as such or as a config option.
    pub fn modes(&self) -> Option<Selector> {
        self.modes.clone().or_else(|| Some(self.control("mode")?.values))
    }

    /// The models, whether the agent offers them as a config option or in the older way.
    pub fn models(&self) -> Option<Selector> {
        self.control("model").map(|option| option.values).or_else(|| self.legacy_models.clone())
    }

    /// The config options.
    pub fn config_options(&self) -> Vec<ConfigOption> {
        self.options.json().items().filter_map(ConfigOption::read).collect()
    }

    /// The config options as the agent wrote them; absent if it never has.
    pub fn raw_config_options(&self) -> &JsonBuf {
        &self.options
    }

    /// The slash commands.
    pub fn commands(&self) -> Vec<AvailableCommand> {
        self.commands.json().items().filter_map(Json::decode).collect()
    }

    /// The config option that selects the `model` or the `mode`.
    pub fn control(&self, what: &str) -> Option<ConfigOption> {
        let rank = |option: &ConfigOption| {
            2 * u8::from(option.category.as_deref() == Some(what)) + u8::from(option.id == what)
        };
        let candidates = self.config_options().into_iter().filter(|o| !o.boolean && rank(o) > 0);
        candidates.rev().max_by_key(rank)
    }

    pub(super) fn has_plain_modes(&self) -> bool {
        self.modes.is_some()
    }

    /// Takes in a result that may describe the session. What it leaves out stays as it was.
    pub fn apply_result(&mut self, result: Json<'_>) {
        let selector = |state: Json<'_>, current, available, key| {
            let items = state.get(available).items();
            state.is_object().then(|| Selector::read(state.get(current), items, key))
        };
        if result.get("configOptions").is_array() {
            self.options = result.get("configOptions").to_buf();
            if let Some(mode) = self.control("mode").and_then(|option| option.values.current) {
                self.note_mode(&mode);
            }
        }
        let modes = selector(result.get("modes"), "currentModeId", "availableModes", "id");
        let models = selector(result.get("models"), "currentModelId", "availableModels", "modelId");
        self.modes = modes.or(self.modes.take());
        self.legacy_models = models.or(self.legacy_models.take());
    }

    /// Takes in a `session/update`'s update, if it is about settings.
    pub fn apply_update(&mut self, update: Json<'_>) {
        let kind = update.get("sessionUpdate");
        if kind.is("config_option_update") {
            self.apply_result(update);
        } else if kind.is("available_commands_update") {
            self.commands = update.get("availableCommands").to_buf();
        } else if kind.is("current_mode_update")
            && let Some(mode) = update.get("currentModeId").str()
        {
            self.note_mode(&mode);
        }
    }

    pub(super) fn note_mode(&mut self, mode: &str) {
        if let Some(modes) = &mut self.modes {
            modes.current = Some(mode.to_owned());
        }
    }

    pub(super) fn note_legacy_model(&mut self, model: &str) {
        self.legacy_models.get_or_insert_default().current = Some(model.to_owned());
    }

    /// For an agent that confirms a change without listing its options again.
    pub(super) fn note_option(&mut self, id: &str, value: serde_json::Value) {
        let mut options: Vec<serde_json::Value> = self.options.json().decode().unwrap_or_default();
        if let Some(option) = options.iter_mut().find(|option| option["id"] == id) {
            option["currentValue"] = value;
            let result = JsonBuf::of(&serde_json::json!({"configOptions": options}));
            self.apply_result(result.json());
        }
    }
}
