//! What surrounds every page.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Html, html};
use towline_model::Failure;
use towline_model::api::codes;

use super::assets;
use crate::api::User;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'none'; base-uri 'none'; frame-ancestors 'none'";
const PLACES: [(&str, &str); 8] = [
    ("/", "Sessions"),
    ("/inbox", "Inbox"),
    ("/nodes", "Nodes"),
    ("/tasks", "Tasks"),
    ("/artifacts", "Artifacts"),
    ("/audit", "Audit log"),
    ("/profiles", "Profiles"),
    ("/usage", "Usage"),
];

fn document(title: &str, signed_in: bool, body: Html) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1, interactive-widget=resizes-content";
                title { (title) " · Towline" }
                link rel="icon" href=(assets::path("icon.svg"));
                @for sheet in ["base.css", "session.css", "palette.css"] {
                    link rel="stylesheet" href=(assets::path(sheet));
                }
                @if signed_in { script type="module" src=(assets::path("main.js")) {} }
            }
            body { (body) }
        }
    };
    ([(header::CONTENT_SECURITY_POLICY, POLICY)], page).into_response()
}

fn brand() -> Html {
    html! { a.brand href="/" { img src=(assets::path("icon.svg")) alt="" width="22" height="22"; "Towline" } }
}

/// `place` is the path that the menu marks.
pub(super) fn page(user: &User, place: &str, title: &str, main: Html) -> Response {
    let body = html! {
        a.skip href="#main" { "Skip to the page" }
        header.menu {
            (brand())
            nav aria-label="Pages" {
                @for (path, name) in PLACES {
                    a href=(path) aria-current=[(path == place).then_some("page")] {
                        (name)
                        @if path == "/inbox" { span #waiting .count hidden {} }
                    }
                }
            }
            form.account data-call="POST /api/auth/sign-out" data-then="reload" {
                span { (user.owner()) }
                button.quiet { "Sign out" }
            }
        }
        main #main { (main) }
        div.notices {
            p #adrift .notice hidden role="status" { "The tower is out of reach. Reconnecting…" }
            div #told role="alert" {}
        }
    };
    document(title, true, body)
}

/// A list of things that is kept fresh, under a heading with `actions` beside it.
pub(super) fn listing(user: &User, place: &str, actions: Html, content: Html) -> Response {
    let title = PLACES.iter().find(|(path, _)| *path == place).map_or("", |(_, name)| name);
    let main = html! { div.page data-follows { div.heading { h1 { (title) } div.actions { (actions) } } (content) } };
    page(user, place, title, main)
}

/// For a browser that cannot have what it went for.
pub(crate) fn refusal(failure: &Failure) -> Response {
    let stranger = failure.is(codes::UNAUTHENTICATED);
    let title = if stranger { "Sign in" } else { "That did not work" };
    let body = html! {
        main.alone {
            (brand())
            h1 { (title) }
            @if !stranger || failure.message != crate::api::unauthenticated().message { p { (failure.message) } }
            @if stranger {
                p { "On a machine that is signed in to this tower, run this and open the link that it prints:" }
                pre.copy { "towline login --link" }
                p.dim { "A link works once, and for ten minutes." }
            } @else {
                p { a href="/" { "Back to the sessions" } }
            }
        }
    };
    document(title, false, body)
}
