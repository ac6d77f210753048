//! Nothing is approved that the user did not approve.

use serde_json::json;
use towline_acp::{
    Action, Answer, Blocker, Client, Error, Mode, Permissions, Rules, Tally, TurnOptions, Update,
};

use crate::fake::{
    Running, named, open, open_as, options, prompt_end, running, running_under, tool, yes_or_no,
};
use crate::runtime::on_each_runtime;

#[test]
fn each_mode_approves_its_kinds_and_no_others() {
    on_each_runtime(async || {
        let kinds = ["read", "search", "edit", "delete", "execute", "fetch", "other", "novel"];
        for (mode, count) in
            [(Mode::ApproveAll, 8), (Mode::ApproveReads, 2), (Mode::DenyAll, 0), (Mode::AskAll, 0)]
        {
            let mut run = running_under(Permissions::new(mode)).await;
            for (index, kind) in (0..).zip(kinds) {
                let call = tool(kind, &format!("Read {index}"));
                assert_eq!(run.agent.may(call).await, index < count, "{mode:?} {kind}");
            }
            let tally = run.finish().await.1.permissions;
            assert_eq!(tally, Tally { approved: count, refused: 8 - count });
        }
    });
}

#[test]
fn options_are_chosen_by_kind_and_never_by_id_or_place() {
    on_each_runtime(async || {
        let offers = options(&[
            ("allow", "reject_always"),
            ("once", "allow_always"),
            ("deny", "allow_once"),
            ("approved", "reject_once"),
        ]);
        let mut run = running().await;
        assert_eq!(run.agent.offer(tool("read", "a"), offers.clone()).await, "deny");
        assert_eq!(run.agent.offer(tool("edit", "b"), offers).await, "approved");
        let unknown = options(&[("allow", "maybe")]);
        assert_eq!(run.agent.offer(tool("read", "c"), unknown).await, "cancelled");
    });
}

#[test]
fn a_refusal_is_cancelled_only_for_want_of_a_reject_option() {
    on_each_runtime(async || {
        let mut run = running().await;
        for (offers, chosen) in [
            (options(&[("yes", "allow_once"), ("never", "reject_always")]), "never"),
            (options(&[("yes", "allow_once")]), "cancelled"),
            (json!(null), "cancelled"),
        ] {
            assert_eq!(run.agent.offer(tool("execute", "make"), offers).await, chosen);
        }
    });
}

#[test]
fn a_request_is_judged_on_all_that_is_known_of_its_call() {
    on_each_runtime(async || {
        let mut run = running().await;
        for (id, kind, status, approved) in [
            ("a", "read", "pending", true),
            ("b", "edit", "pending", false),
            ("c", "read", "completed", false),
        ] {
            let update = json!({"sessionUpdate": "tool_call", "toolCallId": id, "kind": kind, "status": status});
            run.agent.update(update).await;
            assert_eq!(run.agent.may(json!({"toolCallId": id})).await, approved, "{id}");
        }
    });
}

#[test]
fn a_call_of_no_kind_is_a_read_only_beyond_doubt() {
    on_each_runtime(async || {
        let mut run = running().await;
        assert!(run.agent.may(json!({"title": "Read notes.txt"})).await);
        assert!(run.agent.may(json!({"title": "find . -name a"})).await);
        assert!(!run.agent.may(json!(null)).await);
        for title in [
            "Readjust the database",
            "cat a > b",
            "cat <(touch b)",
            "grep -l x | xargs rm",
            "find . -delete",
            "find . -exec rm {} +",
        ] {
            assert!(!run.agent.may(json!({"title": title})).await, "{title}");
        }
    });
}

#[test]
fn rules_beat_the_mode_and_denials_beat_approvals() {
    on_each_runtime(async || {
        let rules = Rules::default().approve("EXECUTE").deny("rm").escalate("search");
        let mut run = running_under(Permissions::approve_reads().rules(rules.clone())).await;
        assert!(run.agent.may(tool("execute", "ls -l")).await);
        assert!(!run.agent.may(tool("execute", "rm -r x")).await);
        assert!(!run.agent.may(tool("search", "Grep")).await);
        assert!(run.agent.may(tool("read", "Look")).await);
        let (updates, _) = run.finish().await;
        std::assert_matches!(&updates[..], [Update::Notice(notice)] if notice.contains("Grep"));

        let rules = rules.otherwise(Action::Deny);
        let mut run = running_under(Permissions::approve_all().rules(rules)).await;
        assert!(!run.agent.may(tool("read", "Look")).await);
    });
}

#[test]
fn approving_a_program_does_not_approve_what_is_chained_to_it() {
    on_each_runtime(async || {
        let rules = Rules::default().approve("git").approve("Bash").approve("make && make test");
        let mut run = running_under(Permissions::deny_all().rules(rules)).await;
        for title in ["git status", "Bash: ls | wc", "make && make test"] {
            assert!(run.agent.may(tool("execute", title)).await, "{title}");
        }
        for title in ["git status; rm x", "git log && rm x", "git log $(rm x)", "git log\nrm x"] {
            assert!(!run.agent.may(tool("execute", title)).await, "{title}");
        }
    });
}

#[test]
fn denying_a_program_denies_every_line_that_runs_it() {
    on_each_runtime(async || {
        let mut run =
            running_under(Permissions::approve_all().rules(Rules::default().deny("rm"))).await;
        for title in ["ls; rm x", "/bin/rm x", "`rm x`", "echo $(rm x)", "true && 'rm' x"] {
            assert!(!run.agent.may(tool("execute", title)).await, "{title}");
        }
        assert!(run.agent.may(tool("execute", "grep rm notes")).await);
    });
}

#[test]
fn approving_a_kind_does_not_approve_another_that_bears_its_name() {
    on_each_runtime(async || {
        let rules = Rules::default().approve("read");
        let mut run = running_under(Permissions::deny_all().rules(rules)).await;
        assert!(run.agent.may(tool("read", "Look")).await);
        assert!(!run.agent.may(tool("execute", "read x")).await);
        assert!(!run.agent.may(json!({"kind": "delete", "rawInput": {"name": "read"}})).await);
    });
}

#[test]
fn a_misspelt_rule_list_is_refused() {
    let error = Rules::from_json(&json!({"auto_deny": ["rm"]})).unwrap_err();
    assert!(error.to_string().contains("did you mean autoDeny"), "{error}");
    assert_eq!(
        Rules::from_json(&json!({"autoDeny": ["rm"]})).unwrap(),
        Rules::default().deny("rm")
    );
}

#[test]
fn a_resolver_decides_but_only_among_what_is_offered() {
    on_each_runtime(async || {
        let mut run =
            running_under(Permissions::custom(async |question| match question.call.label() {
                "approve" => Answer::Approve,
                "refuse" => Answer::Refuse,
                id => Answer::Choose(id.to_owned()),
            }))
            .await;
        let offers =
            options(&[("yes", "allow_once"), ("always", "allow_always"), ("no", "reject_once")]);
        for (title, chosen) in
            [("approve", "yes"), ("refuse", "no"), ("always", "always"), ("invented", "no")]
        {
            assert_eq!(run.agent.offer(tool("read", title), offers.clone()).await, chosen);
        }
    });
}

#[test]
fn a_resolver_that_panics_approves_nothing() {
    on_each_runtime(async || {
        let mut run = running_under(Permissions::custom(async |_| panic!("on purpose"))).await;
        let params = json!({"toolCall": tool("read", "Look"), "options": yes_or_no()});
        let response = run.agent.call("session/request_permission", params).await;
        assert_eq!(response["error"]["code"], -32603);
        assert!(!run.turn.is_asking());
    });
}

#[test]
fn a_turn_that_needed_an_absent_person_fails() {
    on_each_runtime(async || {
        let mut run = running_under(Permissions::custom(async |_| Answer::Unavailable)).await;
        assert_eq!(run.agent.offer(tool("edit", "Edit"), yes_or_no()).await, "cancelled");
        run.agent.end_turn(&run.prompt).await;
        let error = run.turn.await.unwrap_err().error;
        std::assert_matches!(error, Error::NeedsPerson(Blocker::Permission));
    });
}

#[test]
fn the_permissions_of_a_turn_end_with_it() {
    on_each_runtime(async || {
        let (session, mut agent) = open().await;
        let options = TurnOptions { permissions: Some(Permissions::approve_all()), ..prompt_end() };
        let (turn, prompt) = agent.prompted_with(&session, options).await;
        assert!(agent.may(tool("edit", "During")).await);
        agent.end_turn(&prompt).await;
        turn.await.unwrap();
        assert!(!agent.may(tool("edit", "After")).await);
    });
}

#[test]
fn codex_is_refused_gently_or_with_a_notice() {
    on_each_runtime(async || {
        let (abort, gentle) = (("cancel", "reject_once"), ("decline", "reject_once"));
        for (offers, chosen, notices) in [
            (options(&[abort, gentle]), "decline", 0),
            (options(&[abort]), "cancel", 1),
            (options(&[("accept", "allow_once")]), "cancelled", 1),
        ] {
            let codex = named("@agentclientprotocol/codex-acp");
            let (session, mut agent) = open_as(Client::builder(), codex, json!({})).await;
            let (turn, prompt) = agent.prompted(&session).await;
            assert_eq!(agent.offer(tool("execute", "make"), offers).await, chosen);
            let (updates, _) = Running { turn, prompt, agent }.finish().await;
            assert_eq!(updates.iter().filter(|u| matches!(u, Update::Notice(_))).count(), notices);
        }
    });
}

#[test]
fn edits_done_without_leave_under_deny_all_are_reported_once() {
    on_each_runtime(async || {
        let rules = Rules::default().approve("Allowed");
        let mut run = running_under(Permissions::deny_all().rules(rules)).await;
        assert!(!run.agent.may(tool("edit", "Refused")).await);
        for (kind, title, status) in [
            ("edit", "Unasked", "completed"),
            ("edit", "Unasked", "completed"),
            ("edit", "Refused", "completed"),
            ("delete", "Remove", "completed"),
            ("edit", "Allowed", "completed"),
            ("edit", "Failed", "failed"),
            ("read", "Look", "completed"),
        ] {
            let mut update = tool(kind, title);
            (update["sessionUpdate"], update["status"]) = ("tool_call".into(), status.into());
            run.agent.update(update).await;
        }
        assert_eq!(run.finish().await.1.unapproved_edits, ["Unasked", "Refused", "Remove"]);
    });
}
