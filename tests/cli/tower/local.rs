//! `towline up`

use serde_json::{Value, json};

use super::wire::request;
use crate::sandbox::{ACPX, Sandbox, eventually};

fn port_and_link(up: &Value) -> (u16, String) {
    let (port, path) =
        up["link"].as_str().unwrap().rsplit_once(':').unwrap().1.split_once('/').unwrap();
    (port.parse().unwrap(), format!("GET /{path}"))
}

#[test]
fn up_needs_no_config_and_its_link_signs_in_once() {
    let sandbox = Sandbox::new();
    let (port, link) = port_and_link(&sandbox.tow_json(&["up", "--port", "0"]));
    let signed_in = request(port, &link, &[], "").unwrap();
    let cookie = signed_in.head.lines().find_map(|line| line.strip_prefix("set-cookie: ")).unwrap();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite"), "{cookie}");
    assert_eq!(request(port, &link, &[], "").unwrap().status, 401);

    let cookie = format!("Cookie: {}", cookie.split(';').next().unwrap());
    let start = |headers: &[&str]| {
        request(port, "POST /api/ai/sessions", headers, r#"{"runtime_kind": "demo"}"#)
            .unwrap()
            .status
    };
    assert_eq!(start(&[&cookie]), 403);
    assert_eq!(start(&[&cookie, "X-Towline-CSRF: 1", "Origin: http://evil.example"]), 403);
    assert_eq!(start(&[&cookie, "X-Towline-CSRF: 1"]), 200);
    assert_eq!(sandbox.tow_json(&["ps"]).as_array().unwrap().len(), 1);
    assert_eq!(port_and_link(&sandbox.tow_json(&["up"])).0, port);
}

#[test]
fn sessions_go_on_while_it_is_down_and_only_those_that_are_shared_reach_it() {
    let sandbox = Sandbox::new();
    sandbox.tow(&["up", "--port", "0"]);
    sandbox.tow(&["profile", "set", "strict", "--deny-all", "--activate"]);
    sandbox.supervised("first", &[]);
    sandbox.supervised("private", &["--local"]);
    sandbox.execute(&mut sandbox.command(ACPX, &["demo", "sessions", "new", "--name", "plain"]));
    sandbox.tow(&["down"]);
    sandbox.supervised("second", &[]);
    assert_eq!(sandbox.ask("second", "ask read a").code, Some(5), "it lacks the profile");
    assert_eq!(sandbox.towline(&["ps"]).stderr, "");

    let port = port_and_link(&sandbox.tow_json(&["up"])).0;
    let token = super::wire::bearer(&sandbox.tow(&["token", "create"]));
    let titles = || {
        let sessions = request(port, "GET /api/ai/sessions", &[&token], "").unwrap().json();
        json!(
            sessions
                .as_array()
                .unwrap()
                .iter()
                .map(|session| &session["title"])
                .collect::<Vec<_>>()
        )
    };
    eventually("it has caught up", || titles() == json!(["second", "first"]));
    sandbox.tow(&["share", "plain"]);
    assert_eq!(titles(), json!(["plain", "second", "first"]));
}
