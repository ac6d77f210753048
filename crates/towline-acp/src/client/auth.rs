//! Choosing an auth method. The secret itself never goes over ACP.
//!
//! An ambient variable such as `OPENAI_API_KEY` is no reason to authenticate: doing so can
//! overwrite the user's saved login.

use std::env;

use super::{Error, Shared};

const PREFIX: &str = "ACPX_AUTH_";

fn token(method: &str) -> String {
    let words = method.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_uppercase()
}

/// The environment variable that holds the credential for an auth method.
pub fn credential_variable(method: &str) -> String {
    format!("{PREFIX}{}", token(method))
}

fn is_set(name: &str) -> bool {
    env::var(name).is_ok_and(|value| !value.trim().is_empty())
}

/// The first advertised method that has a credential, with the secret if we must pass it on.
fn credentialed(client: &Shared) -> Option<(String, Option<&String>)> {
    client.info().auth_methods().into_iter().find_map(|method| {
        let own_variable = client.family().credential_variable(&method);
        if is_set(&credential_variable(&method)) {
            return Some((method, None));
        }
        let configured = &client.config.credentials;
        match configured.get(&method).or_else(|| configured.get(&token(&method))) {
            Some(secret) => Some((method, Some(secret))),
            None => own_variable.is_some_and(is_set).then_some((method, None)),
        }
    })
}

pub(super) fn method_to_use(client: &Shared) -> Result<Option<String>, Error> {
    let methods = client.info().auth_methods();
    let saved = client.family().saved_login().filter(|saved| methods.iter().any(|m| m == saved));
    match credentialed(client).map(|(method, _)| method).or(saved.map(str::to_owned)) {
        None if client.config.require_credentials && !methods.is_empty() => {
            Err(Error::NoCredentials(methods))
        }
        method => Ok(method),
    }
}

/// `NAME` for each `ACPX_AUTH_NAME`, which is what the agent itself looks for.
#[cfg(feature = "spawn")]
pub(super) fn promoted_variables(config: &super::Config) -> Vec<(String, std::ffi::OsString)> {
    let promoted = env::vars_os().filter_map(|(name, value)| {
        let short = token(name.to_str()?.strip_prefix(PREFIX)?);
        let usable = !short.is_empty() && !value.is_empty() && !config.blocks(&name);
        (usable && !is_set(&short)).then_some((short, value))
    });
    promoted.collect()
}

/// The variables that carry a configured credential to the agent that advertised its method.
#[cfg(feature = "spawn")]
pub(super) fn variables_to_add(client: &Shared) -> Vec<(String, String)> {
    let Some((method, Some(secret))) = credentialed(client) else { return Vec::new() };
    let names = [token(&method), credential_variable(&method), method];
    let inherited = |name: &String| is_set(name) && !client.config.blocks(name.as_ref());
    let usable =
        |name: &String| !name.is_empty() && !name.contains(['=', '\0']) && !inherited(name);
    names.into_iter().filter(usable).map(|name| (name, secret.clone())).collect()
}
