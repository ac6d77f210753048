use std::path::Path;

use serde_json::Value;

use super::ConfigError;

/// A value in a file of settings, which knows how to name itself in an error.
pub(super) struct Field<'a> {
    pub(super) value: &'a Value,
    /// An error names `before`, the file, then `after`.
    before: String,
    file: &'a Path,
    after: Option<String>,
}

impl<'a> Field<'a> {
    pub(super) fn new(value: &'a Value, name: String, file: &'a Path) -> Self {
        Self { value, before: name, file, after: None }
    }

    /// From here down, members are named after the file, as acpx does for MCP servers.
    pub(super) fn naming_members_last(self) -> Self {
        Self { after: Some(String::new()), ..self }
    }

    fn child(&self, value: &'a Value, step: &str) -> Self {
        let (mut before, mut after) = (self.before.clone(), self.after.clone());
        after.as_mut().unwrap_or(&mut before).push_str(step);
        Self { value, before, file: self.file, after }
    }

    pub(super) fn get(&self, key: &str) -> Self {
        self.child(&self.value[key], &format!(".{key}"))
    }

    pub(super) fn item(&self, index: usize) -> Self {
        self.child(&self.value[index], &format!("[{index}]"))
    }

    pub(super) fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub(super) fn invalid(&self, problem: &'static str) -> ConfigError {
        let after = self.after.as_deref().unwrap_or_default();
        let place = format!("{} in {}{after}", self.before, self.file.display());
        ConfigError::Value { place, problem }
    }

    /// `None` if unset; an error if `read` cannot use it.
    pub(super) fn optional<T>(
        &self,
        problem: &'static str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.is_set().then(|| read(self.value).ok_or_else(|| self.invalid(problem))).transpose()
    }

    pub(super) fn one_of<T: Copy>(
        &self,
        names: &[(&str, T)],
        problem: &'static str,
    ) -> Result<Option<T>, ConfigError> {
        self.optional(problem, |value| names.iter().find(|(name, _)| value == name).map(|n| n.1))
    }

    pub(super) fn string(&self) -> Result<String, ConfigError> {
        self.value.as_str().map(str::to_owned).ok_or_else(|| self.invalid("expected string"))
    }

    /// Trimmed.
    pub(super) fn word(&self) -> Result<String, ConfigError> {
        let text = self.value.as_str().map(str::trim).filter(|text| !text.is_empty());
        text.map(str::to_owned).ok_or_else(|| self.invalid("expected non-empty string"))
    }

    /// Unset is the empty list.
    pub(super) fn list<T>(
        &self,
        problem: &'static str,
        read: impl Fn(Self) -> Result<T, ConfigError>,
    ) -> Result<Vec<T>, ConfigError> {
        let count = self.optional(problem, Value::as_array)?.map_or(0, Vec::len);
        (0..count).map(|index| read(self.item(index))).collect()
    }

    /// Unset has none.
    pub(super) fn members(&self) -> Result<impl Iterator<Item = (&'a str, Self)>, ConfigError> {
        let members = self.optional("expected object", Value::as_object)?.into_iter().flatten();
        Ok(members.map(|(key, _)| (key.as_str(), self.get(key))))
    }
}
