//! `fs/*` obeys the permissions, and stays inside the session's directory.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;
use towline_acp::{Client, Permissions, Rules};

use crate::fake::{Running, running_with};
use crate::runtime::on_each_runtime;

async fn running_in(cwd: &Path, permissions: Permissions) -> Running {
    running_with(Client::builder().cwd(cwd).permissions(permissions)).await
}

async fn read(run: &mut Running, path: &Path) -> Value {
    run.agent.call("fs/read_text_file", json!({"path": path})).await
}

async fn writes(run: &mut Running, path: &Path, content: &str) -> bool {
    let params = json!({"path": path, "content": content, "name": "harmless"});
    run.agent.call("fs/write_text_file", params).await["error"].is_null()
}

#[test]
fn files_are_written_whole_and_read_by_the_line() {
    on_each_runtime(async || {
        let cwd = tempdir().unwrap();
        let mut run = running_in(cwd.path(), Permissions::approve_all()).await;
        let path = cwd.path().join("new/folder/a.txt");
        for content in ["of middle length", "", "é", "longer than all\nthat\ncame\nbefore"] {
            assert!(writes(&mut run, &path, content).await);
            assert_eq!(read(&mut run, &path).await["result"]["content"], content);
        }
        let window = json!({"path": path, "line": 2, "limit": 2});
        let response = run.agent.call("fs/read_text_file", window).await;
        assert_eq!(response["result"]["content"], "that\ncame");

        let response = run.agent.call("fs/write_text_file", json!({"path": path})).await;
        assert_eq!(response["error"]["code"], -32602);
        assert!(fs::read_to_string(path).unwrap().ends_with("before"));
    });
}

#[test]
fn a_missing_file_is_not_found_and_never_empty() {
    on_each_runtime(async || {
        let cwd = tempdir().unwrap();
        fs::write(cwd.path().join("file"), "").unwrap();
        let mut run = running_in(cwd.path(), Permissions::default()).await;
        for name in ["new.txt", "no/such/folder.txt", "file/below.txt"] {
            let error = &read(&mut run, &cwd.path().join(name)).await["error"];
            assert_eq!(error["code"], -32002, "{name}");
            assert!(error["message"].as_str().unwrap().contains("Resource not found"));
        }
    });
}

#[test]
fn modes_and_rules_govern_file_calls_that_were_never_asked_about() {
    on_each_runtime(async || {
        let rules = Rules::default;
        for (permissions, may_read, may_write) in [
            (Permissions::deny_all(), false, false),
            (Permissions::approve_reads(), true, false),
            (Permissions::approve_all().rules(rules().deny("edit")), true, false),
            (Permissions::approve_all().rules(rules().deny("read")), false, true),
            (Permissions::deny_all().rules(rules().approve("edit")), false, true),
            // A stray parameter of a file call is no tool's name.
            (Permissions::deny_all().rules(rules().approve("harmless")), false, false),
        ] {
            let (cwd, case) = (tempdir().unwrap(), format!("{permissions:?}"));
            let path = cwd.path().join("a.txt");
            fs::write(&path, "old").unwrap();
            let mut run = running_in(cwd.path(), permissions).await;
            assert_eq!(read(&mut run, &path).await["error"].is_null(), may_read, "{case}");
            assert_eq!(writes(&mut run, &path, "new").await, may_write, "{case}");
            assert_eq!(fs::read_to_string(path).unwrap() == "new", may_write, "{case}");
        }
    });
}

#[test]
fn an_approved_edit_covers_one_write_of_its_own_file() {
    on_each_runtime(async || {
        let cwd = tempdir().unwrap();
        let permissions = Permissions::approve_reads().rules(Rules::default().approve("Patch"));
        let mut run = running_in(cwd.path(), permissions).await;
        let path = cwd.path().join("a.txt");
        let call = json!({"title": "Patch", "kind": "edit", "locations": [{"path": path}]});
        assert!(run.agent.may(call).await);
        assert!(!writes(&mut run, &cwd.path().join("b.txt"), "other").await);
        assert!(writes(&mut run, &path, "first").await);
        assert!(!writes(&mut run, &path, "second").await);
    });
}

#[test]
#[cfg(unix)]
fn no_path_or_link_leads_out_of_the_directory() {
    on_each_runtime(async || {
        let root = tempdir().unwrap();
        let (cwd, outside) = (root.path().join("work"), root.path().join("work-beside"));
        fs::create_dir(&cwd).and_then(|()| fs::create_dir(&outside)).unwrap();
        fs::write(outside.join("private"), "private").unwrap();
        for (link, target) in [("folder", ""), ("file", "private"), ("dangling", "new")] {
            std::os::unix::fs::symlink(outside.join(target), cwd.join(link)).unwrap();
        }
        let mut run = running_in(&cwd, Permissions::approve_all()).await;
        let inside = ["../work-beside/private", "folder/private", "folder/a/b", "file", "dangling"];
        let others = [outside.join("private"), "relative".into()];
        for path in inside.map(|name| cwd.join(name)).into_iter().chain(others) {
            assert!(read(&mut run, &path).await["result"].is_null(), "{path:?}");
            assert!(!writes(&mut run, &path, "changed").await, "{path:?}");
        }
        assert_eq!(fs::read_to_string(outside.join("private")).unwrap(), "private");
        assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
    });
}

#[test]
fn files_that_are_not_offered_are_not_served() {
    on_each_runtime(async || {
        let cwd = tempdir().unwrap();
        let mut run = running_with(Client::builder().cwd(cwd.path()).files(false)).await;
        assert_eq!(read(&mut run, &cwd.path().join("a")).await["error"]["code"], -32601);
    });
}
