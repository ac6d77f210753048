//! Who gets in.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::wire::{Socket, bearer, request};
use crate::sandbox::{Sandbox, eventually};

/// A value that `schema` takes.
fn sample(name: &str, schema: &Value) -> Value {
    match name {
        "tool" => json!("get_domain_context"),
        "args" => json!({}),
        _ if schema["type"] == "string" => json!("mock"),
        _ => panic!("no sample for {name}: {schema}"),
    }
}

#[test]
fn every_route_is_walked_as_nobody_another_owner_a_node_and_an_agent() {
    let cluster = Cluster::new();
    let session = cluster.start("marker-session", &[]);
    let (agent, node) =
        (cluster.agent_token("marker-session"), cluster.node_file("membership.json"));
    let tool = |tool: &str, args| {
        cluster.request_as(&agent, "POST /api/mcp/call", json!({"tool": tool, "args": args})).json()
            ["id"]
            .take()
    };
    let artifact =
        tool("publish_artifact", json!({"name": "marker-artifact", "content": "marker"}));
    let (task, petition) = (
        tool("create_task", json!({"title": "marker-task"})),
        tool("request_approval", json!({"action": "marker-action"})),
    );
    cluster.desk.tow(&["profile", "set", "marker-profile", "--activate"]);
    cluster.desk.tow(&["domain", "set", "marker-domain", "marker"]);
    cluster.desk.tow(&["send", &session, "ask edit marker-question"]);
    eventually("both wait", || cluster.get("/api/approvals")[1].is_object());
    let question = cluster.get("/api/approvals")[1]["id"].take();
    let state = || {
        [
            "ai/sessions",
            "approvals",
            "artifacts",
            "audit",
            "domains",
            "me/profiles",
            "tasks",
            "tokens",
        ]
        .map(|list| cluster.get(&format!("/api/{list}")))
    };
    let before = state();

    let anns = |path: &str, name: &str| match (path.split('/').nth(2).unwrap_or_default(), name) {
        _ if path.starts_with("/assets") => vec![json!("base.css")],
        _ if path.starts_with("/sessions") => vec![json!(session)],
        (_, "node_id") => vec![node["id"].clone(), json!("boat")],
        ("ai", _) | (_, "agent_id") => vec![json!(session), json!("marker-session")],
        ("approvals", _) => vec![petition.clone(), question.clone()],
        ("artifacts", _) => vec![artifact.clone()],
        ("tasks", _) => vec![task.clone()],
        ("tokens", _) => vec![before[7][0]["id"].clone()],
        ("me", _) => vec![json!("marker-profile")],
        ("domains", _) => vec![json!("marker-domain")],
        other => panic!("nothing of ann's for {other:?}"),
    };
    let (document, mut walked) =
        (request(cluster.port(), "GET /api/openapi.json", &[], "").unwrap().json(), 0);
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let (mut targets, parameters) =
                (vec![format!("{path}?")], operation["parameters"].as_array().unwrap());
            for parameter in parameters.iter().filter(|parameter| parameter["required"] == true) {
                let name = parameter["name"].as_str().unwrap();
                let fill = |target: &String, value: Value| {
                    target.replace(&format!("{{{name}}}"), value.as_str().unwrap())
                };
                targets = match parameter["in"] == "path" {
                    true => targets
                        .iter()
                        .flat_map(|target| {
                            anns(path, name).into_iter().map(|value| fill(target, value))
                        })
                        .collect(),
                    false => targets.iter().map(|target| format!("{target}{name}=mock&")).collect(),
                };
            }
            let schema = &operation["requestBody"]["content"]["application/json"]["schema"];
            let required = schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|name| name.as_str().unwrap());
            let body: Value =
                required.map(|name| (name, sample(name, &schema["properties"][name]))).collect();
            let scheme = operation["security"][0]
                .as_object()
                .and_then(|schemes| schemes.keys().next())
                .map_or("public", |scheme| scheme);
            for target in targets {
                let (line, bob) =
                    (format!("{} {target}", method.to_uppercase()), cluster.user("bob"));
                for (who, token) in [
                    ("nobody", ""),
                    ("forger", "twu_x"),
                    ("user", &bob),
                    ("node", node["token"].as_str().unwrap()),
                    ("agent", &agent),
                ] {
                    let answer = cluster.request_as(token, &line, body.clone());
                    let (status, about) = (answer.status, format!("{line} as {who}"));
                    match (scheme, who) {
                        ("public", _)
                            if matches!(&**path, "/healthz" | "/api/openapi.json")
                                || path.starts_with("/assets") =>
                        {
                            assert_eq!(status, 200, "{about}")
                        }
                        // The other public routes take a credential as an argument.
                        ("public", _) | (_, "nobody" | "forger") => {
                            assert_eq!(status, 401, "{about}")
                        }
                        _ if scheme != who => assert_eq!(status, 403, "{about}"),
                        // Bob's own, of the same name.
                        ("user", _) if method == "put" => {
                            assert_eq!(status, 200, "{about}");
                            continue;
                        }
                        ("user", _) if path.contains('{') => {
                            let own = path.ends_with("{name}") || path.ends_with("activate");
                            assert!(status == 404 || own && status == 200, "{about}: {status}");
                            continue;
                        }
                        _ => assert!(matches!(status, 200 | 201 | 409 | 426), "{about}: {status}"),
                    }
                    let text = answer.text();
                    let leaks = [
                        "marker-session",
                        "marker-task",
                        "marker-artifact",
                        "marker-action",
                        "marker-question",
                        "boat",
                        &session,
                    ];
                    assert!(
                        scheme == who && who != "user"
                            || leaks.iter().all(|leak| !text.contains(leak)),
                        "{about}: {text}"
                    );
                }
                walked += 1;
            }
        }
    }
    assert!(walked > 60, "{walked}");
    assert_eq!(state(), before);
    for line in ["GET /api/new", "PATCH /api/ai/sessions", "GET /api/../etc/passwd"] {
        assert_eq!(
            [&"", &&*cluster.token]
                .map(|token| cluster.request_as(token, line, Value::Null).status),
            [401, 404],
            "{line}"
        );
    }
}

#[test]
fn a_ticket_is_good_once_and_a_new_secret_closes_attachments() {
    let cluster = Cluster::new();
    let (a, b) = (cluster.start("a", &[]), cluster.start("b", &[]));
    let ticket = |session: &str| {
        cluster.call(
            &format!("POST {}", cluster.attach_path(session).replace("attach", "tickets")),
            Value::Null,
        )["token"]
            .take()
    };
    let open = |session: &str, ticket: &Value| {
        Socket::open(
            cluster.port(),
            &format!("{}?ticket={}", cluster.attach_path(session), ticket.as_str().unwrap()),
            "",
        )
    };
    let (used, unused, agent) = (ticket(&a), ticket(&a), cluster.agent_token("a"));
    assert_eq!(open(&b, &used).err(), Some(401));
    let mut socket = open(&a, &used).unwrap();
    assert_eq!([open(&a, &used).err(), open(&a, &json!(agent)).err()], [Some(401); 2]);

    let (secret, node) = (cluster.node_file("secret.json"), cluster.node_file("membership.json"));
    cluster.join(&cluster.node, "boat", &[]);
    assert_eq!(socket.frame_of("error")["reason"], "SECRET_ROTATED");
    assert_eq!((socket.next(), open(&a, &unused).err()), (None, Some(401)));
    assert_eq!(cluster.node_file("membership.json")["id"], node["id"]);
    for (token, line) in [
        (&*agent, "POST /api/mcp/call"),
        (node["token"].as_str().unwrap(), "GET /api/runtime/provisions"),
    ] {
        assert_eq!(cluster.request_as(token, line, Value::Null).status, 401);
    }
    let mut socket = open(&a, &ticket(&a)).unwrap();
    cluster.desk.tow(&["node", "rotate", "boat"]);
    assert_eq!(socket.frame_of("error")["reason"], "SECRET_ROTATED");
    assert_eq!(cluster.desk.ask("a", "say still").stdout, "still\n");

    for credential in [
        &cluster.token,
        &agent,
        secret.as_str().unwrap(),
        node["token"].as_str().unwrap(),
        cluster.node_file("secret.json").as_str().unwrap(),
    ] {
        assert!(!cluster.database.holds(credential) && !cluster.log.lock().contains(credential));
    }
    assert!(cluster.database.holds("boat"));
}

#[test]
fn revoking_a_token_ends_what_is_open_under_it() {
    let cluster = Cluster::new();
    let (id, issued) =
        (cluster.start("a", &[]), cluster.desk.tow_json(&["token", "create", "laptop"]));
    let token = issued["token"].as_str().unwrap();
    let mut stream =
        cluster.request_as(token, &format!("GET /api/ai/sessions/{id}/stream"), Value::Null);
    let mut socket = Socket::open(cluster.port(), &cluster.attach_path(&id), token).unwrap();
    cluster.desk.tow(&["token", "revoke", issued["id"].as_str().unwrap()]);
    assert_eq!(
        [&stream.event_of("error")["payload"]["reason"], &socket.frame_of("error")["reason"]],
        ["UNAUTHENTICATED"; 2]
    );
    assert_eq!(
        (
            stream.event(),
            socket.next(),
            cluster.request_as(token, "GET /api/me", Value::Null).status
        ),
        (None, None, 401)
    );
}

#[test]
fn a_join_token_makes_one_node_and_takes_no_other_machines_name() {
    let cluster = Cluster::new();
    let (token, port) = (cluster.desk.tow(&["node", "token"]), cluster.port());
    let register = |name: String| {
        request(
            port,
            "POST /api/runtime/nodes/register",
            &[],
            &json!({"node_name": name, "bootstrap_token": token}).to_string(),
        )
        .unwrap()
        .status
    };
    assert_eq!(register("boat".into()), 409);
    let mut statuses: Vec<_> = std::thread::scope(|scope| {
        let racing: Vec<_> =
            (0..8).map(|number| scope.spawn(move || register(format!("n{number}")))).collect();
        racing.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 401, 401, 401, 401, 401, 401, 401]);
}

#[test]
fn sizes_and_rates_have_limits_and_nothing_travels_in_the_clear() {
    let cluster = Cluster::new();
    let (id, large) =
        (cluster.start("a", &[]), json!({"kind": "prompt", "message": "x".repeat(8 << 20)}));
    let answer = cluster.request_as(&cluster.token, "POST /api/ai/sessions/a/turns", large.clone());
    assert_eq!(
        (answer.status, answer.json()["detail"].take()),
        (413, json!("The request is larger than the limit of 8 MiB"))
    );
    let mut socket = cluster.attach(&id, "");
    let _ = socket.0.send(large.to_string().into());
    assert!(std::iter::from_fn(|| socket.next()).all(|frame| frame["kind"] != "done"));
    for (line, body) in [
        ("GET /api/tasks?limit=1001", Value::Null),
        ("POST /api/ai/sessions", json!({"runtime_kind": "mock", "polcy": {}})),
    ] {
        assert_eq!(cluster.request_as(&cluster.token, line, body).status, 422, "{line}");
    }
    assert!(
        cluster
            .request_as(&cluster.token, "GET /metrics", Value::Null)
            .text()
            .contains("towline_responses_total{status=\"4xx\"} 3")
    );
    assert!(
        (0..20_000).any(|_| request(cluster.port(), "GET /api/me", &[], "").unwrap().status == 429)
    );
    assert_eq!(
        request(cluster.port(), "GET /api/me", &[&bearer(&cluster.token)], "").unwrap().status,
        200
    );

    let sandbox = Sandbox::new();
    let exposed = sandbox.towline(&["tower", "--database", "sqlite:t.db", "--listen", "0.0.0.0:0"]);
    assert!(exposed.code == Some(2) && exposed.stderr.contains("--behind-proxy"), "{exposed}");
    assert!(
        sandbox
            .towline(&["login", "http://tower.invalid", "--token", "x"])
            .stderr
            .contains("in the clear")
    );
}
