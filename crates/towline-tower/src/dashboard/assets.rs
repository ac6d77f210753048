//! The files that pages load, which are part of the program.

use std::sync::LazyLock;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use towline_model::api::pages::Asset;
use towline_model::credential::hash;

use crate::{Result, no_such};

macro_rules! asset {
    ($name:literal, $media:literal) => {
        ($name, $media, include_str!(concat!("../../assets/", $name)))
    };
}

/// Each with its name and its type.
static FILES: LazyLock<Vec<(&str, &str, String)>> = LazyLock::new(|| {
    let written = [
        asset!("base.css", "text/css"),
        asset!("session.css", "text/css"),
        asset!("icon.svg", "image/svg+xml"),
        asset!("main.js", "text/javascript"),
        asset!("dom.js", "text/javascript"),
        asset!("forms.js", "text/javascript"),
        asset!("session.js", "text/javascript"),
        asset!("terminal.js", "text/javascript"),
        asset!("tower.js", "text/javascript"),
    ];
    let written = written.map(|(name, media, text)| (name, media, text.to_owned()));
    written.into_iter().chain([("palette.css", "text/css", super::screen::palette())]).collect()
});

/// Part of every file's name, so that a browser can keep them until the tower is upgraded.
pub(super) static EDITION: LazyLock<String> = LazyLock::new(|| {
    hash(&FILES.iter().map(|(_, _, text)| &**text).collect::<String>())[..10].to_owned()
});

pub(super) fn path(name: &str) -> String {
    format!("/assets/{}/{name}", *EDITION)
}

pub(super) fn serve(Asset { edition, file }: Asset) -> Result<Response> {
    let (_, media, text) =
        FILES.iter().find(|(name, ..)| *name == file).ok_or_else(|| no_such("file", &file))?;
    // Behind one address, replicas of two releases may each be asked for the other's.
    let caching = if edition == *EDITION { "max-age=31536000, immutable" } else { "no-store" };
    let headers = [
        (header::CONTENT_TYPE, format!("{media}; charset=utf-8")),
        (header::CACHE_CONTROL, caching.into()),
    ];
    Ok((headers, text.as_str()).into_response())
}
