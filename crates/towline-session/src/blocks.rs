use base64::Engine;
use serde_json::Value;

/// Says, in acpx's words, what is wrong with one of a prompt's content blocks.
pub fn check_block(block: &Value) -> Result<(), String> {
    let kind = block["type"].as_str().ok_or("must be an ACP content block object")?;
    let filled = |value: &Value| value.as_str().is_some_and(|text| !text.trim().is_empty());
    let require =
        |holds: bool, problem: &str| holds.ok_or_else(|| format!("{kind} block {problem}"));
    match kind {
        "text" => require(block["text"].is_string(), "must include a string text field"),
        "image" | "audio" => {
            require(filled(&block["mimeType"]), "must include a non-empty mimeType")?;
            let family = block["mimeType"].as_str().and_then(|mime| mime.split_once('/'));
            let fits = family.is_some_and(|(family, _)| family.eq_ignore_ascii_case(kind));
            require(fits, &format!("mimeType must start with {kind}/"))?;
            require(filled(&block["data"]), "must include non-empty base64 data")?;
            let data = block["data"].as_str().unwrap_or_default();
            require(
                base64::prelude::BASE64_STANDARD.decode(data).is_ok(),
                "data must be valid base64",
            )
        }
        "resource_link" => {
            require(filled(&block["uri"]), "must include a non-empty uri")?;
            let title = &block["title"];
            require(
                title.is_null() || title.is_string(),
                "title must be a string or null when present",
            )?;
            require(block["name"].is_string(), "must include a string name")
        }
        "resource" => {
            let resource = &block["resource"];
            require(resource.is_object(), "must include a resource object")?;
            require(
                filled(&resource["uri"])
                    && (resource["text"].is_string() || resource["blob"].is_string()),
                "resource must include a non-empty uri and a string text or blob field",
            )
        }
        _ => Err(format!("has unsupported content block type {}", block["type"])),
    }
}
