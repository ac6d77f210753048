//! The harness for writing an agent.
//!
//! ```no_run
//! use towline_acp::agent::{self, Agent, Result, Session};
//! use towline_acp::schema::*;
//!
//! struct Hello;
//!
//! impl Agent for Hello {
//!     async fn prompt(&self, _: PromptRequest, session: Session) -> Result<PromptResponse> {
//!         session.text("Hello!").await?;
//!         Ok(PromptResponse::new(StopReason::EndTurn))
//!     }
//! }
//!
//! # async fn run() -> Result<(), towline_acp::wire::Closed> {
//! agent::serve_stdio(Hello).await
//! # }
//! ```
//!
//! Each request runs as a task of its own, so a handler may await the client for as long as it
//! likes while cancellations and other requests go on arriving.

mod serve;
mod session;

use serde_json::Value;
pub use serve::{Pipe, pair, serve, serve_stdio};
pub use session::Session;

use crate::RpcError;
use crate::schema::{
    AuthenticateRequest, AuthenticateResponse, AvailableCommand, CloseSessionRequest,
    CloseSessionResponse, ContentBlock, ForkSessionRequest, ForkSessionResponse, InitializeRequest,
    InitializeResponse, ListSessionsRequest, ListSessionsResponse, LoadSessionRequest,
    LoadSessionResponse, NewSessionRequest, NewSessionResponse, PromptRequest, PromptResponse,
    ProtocolVersion, ResumeSessionRequest, ResumeSessionResponse, SessionId,
    SetSessionConfigOptionRequest, SetSessionConfigOptionResponse, SetSessionModeRequest,
    SetSessionModeResponse,
};

/// What a handler returns. The error is what the client is told.
pub type Result<T, E = RpcError> = std::result::Result<T, E>;

/// An ACP agent. Only [`prompt`](Self::prompt) is required. Optional methods answer "method not
/// found" or do nothing; advertise those that you add in [`initialize`](Self::initialize).
pub trait Agent: Send + Sync + 'static {
    /// Says who the agent is and what it can do. By default, nothing optional.
    fn initialize(
        &self,
        _request: InitializeRequest,
    ) -> impl Future<Output = Result<InitializeResponse>> + Send {
        async { Ok(InitializeResponse::new(ProtocolVersion::V1)) }
    }

    /// Starts a conversation. By default, one with a fresh id and no settings.
    fn new_session(
        &self,
        _request: NewSessionRequest,
    ) -> impl Future<Output = Result<NewSessionResponse>> + Send {
        async { Ok(NewSessionResponse::new(uuid::Uuid::new_v4().to_string())) }
    }

    /// Runs a turn. If the client cancels it, the answer is `cancelled` whatever this returns.
    fn prompt(
        &self,
        request: PromptRequest,
        session: Session,
    ) -> impl Future<Output = Result<PromptResponse>> + Send;

    /// Logs in.
    fn authenticate(
        &self,
        _request: AuthenticateRequest,
    ) -> impl Future<Output = Result<AuthenticateResponse>> + Send {
        not_offered("authenticate")
    }

    /// Continues a conversation, after replaying its history to `session`.
    fn load_session(
        &self,
        _request: LoadSessionRequest,
        _session: Session,
    ) -> impl Future<Output = Result<LoadSessionResponse>> + Send {
        not_offered("session/load")
    }

    /// Continues a conversation with no replay.
    fn resume_session(
        &self,
        _request: ResumeSessionRequest,
    ) -> impl Future<Output = Result<ResumeSessionResponse>> + Send {
        not_offered("session/resume")
    }

    /// Starts a conversation that remembers another.
    fn fork_session(
        &self,
        _request: ForkSessionRequest,
    ) -> impl Future<Output = Result<ForkSessionResponse>> + Send {
        not_offered("session/fork")
    }

    /// Lists saved conversations.
    fn list_sessions(
        &self,
        _request: ListSessionsRequest,
    ) -> impl Future<Output = Result<ListSessionsResponse>> + Send {
        not_offered("session/list")
    }

    /// Frees what a conversation holds. Its turn has been cancelled already.
    fn close_session(
        &self,
        _request: CloseSessionRequest,
    ) -> impl Future<Output = Result<CloseSessionResponse>> + Send {
        async { Ok(CloseSessionResponse::new()) }
    }

    /// Changes the mode.
    fn set_mode(
        &self,
        _request: SetSessionModeRequest,
    ) -> impl Future<Output = Result<SetSessionModeResponse>> + Send {
        not_offered("session/set_mode")
    }

    /// Changes a config option.
    fn set_config_option(
        &self,
        _request: SetSessionConfigOptionRequest,
    ) -> impl Future<Output = Result<SetSessionConfigOptionResponse>> + Send {
        not_offered("session/set_config_option")
    }

    /// Changes the model, for clients that do not use a config option for it.
    fn set_model(
        &self,
        _session: SessionId,
        _model: String,
    ) -> impl Future<Output = Result<()>> + Send {
        not_offered("session/set_model")
    }

    /// Hears of a cancellation, which the turn's [`Session`] also shows. It must not block.
    fn cancel(&self, _session: &SessionId) {}

    /// The slash commands, which are announced when a session is opened.
    fn available_commands(&self, _session: &SessionId) -> Vec<AvailableCommand> {
        Vec::new()
    }

    /// Any other request.
    fn extension(
        &self,
        method: &str,
        _params: Value,
    ) -> impl Future<Output = Result<Value>> + Send {
        not_offered(method)
    }
}

async fn not_offered<T>(method: &str) -> Result<T> {
    Err(RpcError::method_not_found(method))
}

/// The text blocks of a prompt, joined by line feeds.
pub fn prompt_text(request: &PromptRequest) -> String {
    let texts = request.prompt.iter().filter_map(|block| match block {
        ContentBlock::Text(block) => Some(block.text.as_str()),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}
