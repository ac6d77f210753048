//! The MCP tools that an agent gets. Their comments are the descriptions that it reads.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Failure;

/// The server's name in an agent's `mcpServers`.
pub const SERVER: &str = "towline";

/// A tool, as MCP lists it.
pub struct Described {
    /// Its name.
    pub name: &'static str,
    /// Whether it changes nothing.
    pub read_only: bool,
    /// What it does.
    pub about: String,
    /// The JSON schema of its arguments.
    pub schema: Map<String, Value>,
}

/// The description in the schema of `T`, and the rest of that, with nothing left to a reference.
pub fn describe<T: JsonSchema>() -> (String, Map<String, Value>) {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut schema =
        std::mem::take(settings.into_generator().into_root_schema_for::<T>().ensure_object());
    let about =
        schema.shift_remove("description").and_then(|about| about.as_str().map(str::to_owned));
    schema.retain(|key, _| key != "title" && key != "$schema");
    (about.unwrap_or_default(), schema)
}

macro_rules! tools {
    ($($(#[$about:meta])* $name:literal $read_only:literal $tool:ident { $($fields:tt)* })*) => {
        $(
            #[derive(Deserialize, JsonSchema)]
            #[serde(deny_unknown_fields)]
            $(#[$about])*
            pub struct $tool { $($fields)* }
        )*

        /// A call of a tool.
        pub enum Call { $($(#[$about])* $tool($tool)),* }

        impl Call {
            /// Checks a call's arguments.
            pub fn read(tool: &str, arguments: Value) -> Result<Self, Failure> {
                let invalid = |problem| Failure::usage(format_args!("Invalid arguments for {tool}: {problem}"));
                match tool {
                    $($name => serde_json::from_value(arguments).map(Self::$tool).map_err(invalid),)*
                    _ => Err(Failure::usage(format_args!("There is no tool {tool:?}"))),
                }
            }
        }

        /// Every tool.
        pub fn all() -> Vec<Described> {
            vec![$({
                let (about, mut schema) = describe::<$tool>();
                // Some agents refuse a tool without this.
                schema.entry("properties").or_insert(Map::new().into());
                Described { name: $name, read_only: $read_only, about, schema }
            }),*]
        }
    };
}

tools! {
    /// Gives the name and the context of the domain that you work in.
    "get_domain_context" true GetDomainContext {}

    /// Adds a task to the domain, for any agent to claim.
    "create_task" false CreateTask {
        /// One line.
        pub title: String,
        /// All that another agent needs to do it.
        pub description: Option<String>,
        /// Higher comes first. By default 0.
        pub priority: Option<i32>,
    }

    /// Lists the domain's tasks, by priority.
    "list_tasks" true ListTasks {
        /// Only those that are open, claimed, completed, failed or cancelled.
        pub status: Option<String>,
        /// By default 100.
        pub limit: Option<u32>,
        /// Leave out this many first.
        pub offset: Option<u32>,
    }

    /// Takes an open task, so that no other agent does. It is open again once the lease runs out.
    "claim_task" false ClaimTask {
        /// The task.
        pub task_id: String,
        /// From 1 to 86400. By default 900.
        pub lease_seconds: Option<u32>,
    }

    /// Notes progress on a task that you hold and renews your lease, or gives the task back.
    "update_task" false UpdateTask {
        /// The task.
        pub task_id: String,
        /// How far it has come.
        pub progress: Option<String>,
        /// From now. By default 900.
        pub lease_seconds: Option<u32>,
        /// Give it back, for another agent to claim.
        pub release: Option<bool>,
    }

    /// Finishes a task that you hold.
    "complete_task" false CompleteTask {
        /// The task.
        pub task_id: String,
        /// What came of it.
        pub result: Option<String>,
        /// It could not be done.
        pub failed: Option<bool>,
    }

    /// Stores a file of up to 4 MiB in the domain, for your owner and other agents.
    "publish_artifact" false PublishArtifact {
        /// Its file name.
        pub name: String,
        /// Its text.
        pub content: Option<String>,
        /// Its bytes, in place of text.
        pub content_base64: Option<String>,
        /// Such as text/markdown.
        pub media_type: Option<String>,
        /// The task that it is for.
        pub task_id: Option<String>,
    }

    /// Lists the domain's artifacts, newest first.
    "list_artifacts" true ListArtifacts {
        /// By default 100.
        pub limit: Option<u32>,
        /// Leave out this many first.
        pub offset: Option<u32>,
    }

    /// Gives an artifact with its content.
    "fetch_artifact" true FetchArtifact {
        /// Its id, or a name for the newest of that name.
        pub artifact: String,
    }

    /// Asks your owner's leave for an action. Do not act until await_approval says approved.
    "request_approval" false RequestApproval {
        /// What you want to do, in one line.
        pub action: String,
        /// Why, and what it risks.
        pub reason: Option<String>,
        /// From 1 to 86400. By default 900.
        pub expires_in_seconds: Option<u32>,
    }

    /// Waits for the answer to a request: approved, rejected or expired. If it is still pending, call again.
    "await_approval" true AwaitApproval {
        /// The request.
        pub approval_id: String,
        /// At most 50, which is the default.
        pub timeout_seconds: Option<u32>,
    }

    /// Records something that you did in your owner's audit log.
    "report_action" false ReportAction {
        /// What, in a few words.
        pub action: String,
        /// What it was done to.
        pub target: Option<String>,
        /// Anything else.
        pub detail: Option<String>,
    }
}
