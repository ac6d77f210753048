use std::path::Path;

use serde_json::Value;
use towline_acp::schema::{
    EnvVariable, HttpHeader, McpServer, McpServerHttp, McpServerSse, McpServerStdio,
};

use towline_model::Failure;

use super::field::Field;
use super::{ConfigError, Source};

/// Reads a file with a top-level `mcpServers` array.
pub fn read_mcp_config(path: &Path) -> Result<Vec<McpServer>, ConfigError> {
    let json = Source::read(path.to_owned())?.json()?;
    servers(&json.ok_or_else(|| ConfigError::NoMcpConfig(path.to_owned()))?, path)
}

/// Reads a list of servers that a caller sent. `null` is the empty list.
pub fn mcp_servers(list: &Value) -> Result<Vec<McpServer>, Failure> {
    let list = Field::new(list, "mcpServers".into(), Path::new("the request"));
    list.list("expected array", |entry| server(&entry)).map_err(Failure::usage)
}

pub(super) fn servers(json: &Value, file: &Path) -> Result<Vec<McpServer>, ConfigError> {
    let list = Field::new(&json["mcpServers"], "mcpServers".into(), file);
    if !list.is_set() {
        return Err(list.invalid("expected array"));
    }
    list.list("expected array", |entry| server(&entry.naming_members_last()))
}

fn server(entry: &Field<'_>) -> Result<McpServer, ConfigError> {
    if !entry.value.is_object() {
        return Err(entry.invalid("expected object"));
    }
    let name = entry.get("name").word()?;
    let meta = entry.get("_meta").optional("expected object or null", Value::as_object)?.cloned();
    let transport = entry.get("type");
    let headers = || pairs(&entry.get("headers"), HttpHeader::new);
    Ok(match transport.value.as_str().map(str::trim) {
        Some("http") => {
            let server = McpServerHttp::new(name, entry.get("url").word()?);
            McpServer::Http(server.headers(headers()?).meta(meta))
        }
        Some("sse") => {
            let server = McpServerSse::new(name, entry.get("url").word()?);
            McpServer::Sse(server.headers(headers()?).meta(meta))
        }
        named if named == Some("stdio") || !transport.is_set() => McpServer::Stdio(
            McpServerStdio::new(name, entry.get("command").word()?)
                .args(entry.get("args").list("expected array", |arg| arg.string())?)
                .env(pairs(&entry.get("env"), EnvVariable::new)?)
                .meta(meta),
        ),
        _ => return Err(transport.invalid("expected http, sse, or stdio")),
    })
}

fn pairs<T>(list: &Field<'_>, make: fn(String, String) -> T) -> Result<Vec<T>, ConfigError> {
    list.list("expected array", |pair| match pair.value.is_object() {
        true => Ok(make(pair.get("name").word()?, pair.get("value").string()?)),
        false => Err(pair.invalid("expected object")),
    })
}
