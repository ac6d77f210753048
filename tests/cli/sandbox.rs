//! A home, a project and a scripted agent of a test's own.

use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub(crate) const ACPX: &str = env!("CARGO_BIN_EXE_acpx");
pub(crate) const TOWLINE: &str = env!("CARGO_BIN_EXE_towline");
pub(crate) const ACPXD: &str = env!("CARGO_BIN_EXE_acpxd");
pub(crate) const ACP_SPAWN: &str = env!("CARGO_BIN_EXE_acp-spawn");
/// The agent of the parity suite, whose prompt is its script.
pub(crate) const AGENT: &str = "scripted-agent";
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Sandbox {
    root: tempfile::TempDir,
}

pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Polls for what another process is about to do.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

pub(crate) fn kill(pid: &Value) {
    signal(pid.as_u64().unwrap() as u32, Signal::KILL);
}

pub(crate) fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// The real interpreter, since a version manager's shim needs the environment that we clear.
pub(crate) fn node() -> &'static str {
    static PATH: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let asked = Command::new("node").args(["-p", "process.execPath"]).output();
        String::from_utf8(asked.expect("the tests need Node").stdout).unwrap().trim().to_owned()
    });
    &PATH
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        let sandbox = Self {
            root: tempfile::tempdir_in(std::env::temp_dir().canonicalize().unwrap()).unwrap(),
        };
        for folder in ["home", "work/.git", "bin", "state"] {
            fs::create_dir_all(sandbox.root.path().join(folder)).unwrap();
        }
        let agent = concat!(env!("CARGO_MANIFEST_DIR"), "/suites/scripted-agent/main.mjs");
        sandbox.program(AGENT, &format!("exec '{}' '{agent}' \"$@\"", node()));
        sandbox
    }

    /// A path in the project.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    /// A path in `~/.acpx`.
    pub(crate) fn stored(&self, name: &str) -> PathBuf {
        self.root.path().join("home/.acpx").join(name)
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path("").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Puts a shell script on the PATH.
    pub(crate) fn program(&self, name: &str, script: &str) {
        // Written by a child, since a file that we hold open while another test forks cannot be run.
        let path = self.root.path().join("bin").join(name);
        let mut writer = Command::new("tee")
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        writeln!(writer.stdin.take().unwrap(), "#!/bin/sh\n{script}").unwrap();
        assert!(writer.wait().unwrap().success());
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub(crate) fn command(&self, program: &str, args: &[&str]) -> Command {
        let root = self.root.path();
        let ours = Path::new(ACPX).parent().unwrap().display();
        let mut command = Command::new(program);
        command.args(args).current_dir(self.path("")).env_clear();
        command.env("PATH", format!("{}/bin:{ours}:/usr/bin:/bin", root.display()));
        command
            .env("HOME", root.join("home"))
            .env("AGENT_STATE", root.join("state"))
            .env("TERM", "xterm");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `acpx` with the scripted agent, in quiet format unless `args` choose another.
    pub(crate) fn scripted(&self, args: &[&str]) -> Command {
        self.command(ACPX, &[&["--agent", AGENT, "--format", "quiet"], args].concat())
    }

    pub(crate) fn start(&self, args: &[&str]) -> Child {
        self.scripted(args).spawn().unwrap()
    }

    pub(crate) fn run(&self, args: &[&str]) -> Ran {
        self.finish(self.start(args))
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, args: &[&str]) -> String {
        let ran = self.run(args);
        assert_eq!(ran.code, Some(0), "{args:?}: {ran}");
        ran.stdout
    }

    pub(crate) fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["--format", "json"], args].concat())).unwrap()
    }

    pub(crate) fn towline(&self, args: &[&str]) -> Ran {
        self.execute(&mut self.command(TOWLINE, args))
    }

    /// The stdout, less its last line end, of a `towline` command that must succeed.
    #[track_caller]
    pub(crate) fn tow(&self, args: &[&str]) -> String {
        let ran = self.towline(args);
        assert_eq!(ran.code, Some(0), "{args:?}: {ran}");
        ran.stdout.trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub(crate) fn tow_json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.tow(&[args, &["--json"]].concat())).unwrap()
    }

    /// Starts a supervised session of the scripted agent, and returns its id.
    #[track_caller]
    pub(crate) fn supervised(&self, name: &str, more: &[&str]) -> String {
        self.tow(&[&["run", AGENT, "--detach", "--name", name], more].concat())
    }

    /// Sends a prompt, and returns how waiting for it went.
    pub(crate) fn ask(&self, session: &str, prompt: &str) -> Ran {
        self.towline(&["wait", session, &self.tow(&["send", session, prompt])])
    }

    /// Waits until the session of this name is in `state`, and returns its row of `ps`.
    #[track_caller]
    pub(crate) fn row_when(&self, name: &str, state: &str) -> Value {
        let mut found = None;
        eventually(&format!("{name} is {state}"), || {
            let rows = self.tow_json(&["ps", "--all"]);
            found = rows
                .as_array()
                .unwrap()
                .iter()
                .find(|row| row["name"] == name && row["state"] == state)
                .cloned();
            found.is_some()
        });
        found.unwrap()
    }

    /// Waits for a question in the inbox, and returns the oldest.
    #[track_caller]
    pub(crate) fn question(&self) -> Value {
        eventually("a question waits", || self.tow_json(&["approvals"])[0].is_object());
        self.tow_json(&["approvals"])[0].take()
    }

    pub(crate) fn execute(&self, command: &mut Command) -> Ran {
        self.finish(command.spawn().unwrap())
    }

    pub(crate) fn finish(&self, child: Child) -> Ran {
        let output = child.wait_with_output().unwrap();
        let masked = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes).replace(self.root.path().to_str().unwrap(), "")
        };
        Ran {
            code: output.status.code(),
            stdout: masked(&output.stdout),
            stderr: masked(&output.stderr),
        }
    }

    fn state(&self, name: &str) -> PathBuf {
        self.root.path().join("state").join(name)
    }

    /// Flags for agents started from now on.
    pub(crate) fn agent_flags(&self, flags: &[&str]) {
        fs::write(self.state("flags"), flags.join("\n")).unwrap();
    }

    /// Waits for the agent's step `mark NAME`.
    #[track_caller]
    pub(crate) fn reached(&self, name: &str) {
        eventually(name, || self.state(&format!("mark-{name}")).exists());
    }

    /// Ends the agent's step `gate NAME`.
    pub(crate) fn release(&self, name: &str) {
        fs::write(self.state(&format!("gate-{name}")), "").unwrap();
    }

    /// The frames that agents have received.
    pub(crate) fn frames(&self) -> Vec<Value> {
        json_lines(&fs::read_to_string(self.state("frames")).unwrap_or_default())
    }

    pub(crate) fn received(&self, method: &str) -> Vec<Value> {
        self.frames()
            .into_iter()
            .filter(|frame| frame["method"] == method)
            .map(|f| f["params"].clone())
            .collect()
    }

    /// The last block of each prompt that reached an agent.
    pub(crate) fn prompts(&self) -> Vec<String> {
        let text = |params: &Value| {
            params["prompt"].as_array().unwrap().last().unwrap()["text"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        self.received("session/prompt").iter().map(text).collect()
    }

    pub(crate) fn owner(&self) -> u32 {
        self.json(&["status"])["pid"].as_u64().expect("the session has no owner") as u32
    }

    /// Live processes with the sandbox's HOME, with their command lines.
    pub(crate) fn processes(&self) -> Vec<(u32, String)> {
        let marker = format!("HOME={}/home", self.root.path().display());
        let found = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let read =
                |name| Some(String::from_utf8_lossy_owned(fs::read(entry.path().join(name)).ok()?));
            read("environ")?
                .split('\0')
                .any(|pair| pair == marker)
                .then(|| Some((pid, read("cmdline")?.replace('\0', " "))))?
        });
        found.collect()
    }

    #[track_caller]
    pub(crate) fn await_no_processes(&self) {
        eventually("every process has ended", || self.processes().is_empty());
    }

    /// All the text under `~/.acpx`, but for the user's own config.
    pub(crate) fn everything_stored(&self) -> String {
        let files =
            ignore::WalkBuilder::new(self.stored("")).standard_filters(false).build().flatten();
        files
            .filter(|file| file.file_name() != "config.json")
            .filter_map(|file| fs::read_to_string(file.path()).ok())
            .collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        eventually("the sandbox is empty", || {
            let left = self.processes();
            left.iter().for_each(|(pid, _)| signal(*pid, Signal::KILL));
            left.is_empty()
        });
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "exit: {}", self.code.map_or("signal".into(), |code| code.to_string()))?;
        self.stdout.lines().try_for_each(|line| writeln!(f, "stdout: {line}"))?;
        self.stderr.lines().try_for_each(|line| writeln!(f, "stderr: {line}"))
    }
}

/// A program on a terminal of its own.
pub(crate) struct Terminal {
    pub(crate) child: Child,
    master: File,
    unread: Vec<u8>,
}

impl Terminal {
    pub(crate) fn open(sandbox: &Sandbox, args: &[&str]) -> Self {
        use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let size = rustix::termios::Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
        rustix::termios::tcsetwinsize(&master, size).unwrap();
        let slave = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = sandbox.command("setsid", &[&["--ctty"], args].concat());
        let child = command.stdin(slave()).stdout(slave()).stderr(slave()).spawn().unwrap();
        Self { child, master: master.into(), unread: Vec::new() }
    }

    /// Waits for `text`, and returns all up to its end.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> String {
        use rustix::event::{PollFd, PollFlags, poll};
        loop {
            if let Some(at) = memchr::memmem::find(&self.unread, text.as_bytes()) {
                return String::from_utf8_lossy(self.unread.drain(..at + text.len()).as_slice())
                    .into_owned();
            }
            let mut block = [0; 4096];
            let ready = poll(
                &mut [PollFd::new(&self.master, PollFlags::IN)],
                Some(&PATIENCE.try_into().unwrap()),
            );
            let count = if ready == Ok(1) { self.master.read(&mut block).unwrap_or(0) } else { 0 };
            assert!(count > 0, "no {text:?} in {:?}", String::from_utf8_lossy(&self.unread));
            self.unread.extend(&block[..count]);
        }
    }

    pub(crate) fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn exit_code(mut self) -> Option<i32> {
        let _ = std::io::copy(&mut self.master, &mut std::io::sink());
        self.child.wait().unwrap().code()
    }
}
