//! The built-in `demo` agent. It has no model: it picks an errand by keyword and really does it.

mod errand;
mod history;
mod work;

use history::History;
use towline_acp::agent::{self, Agent, Result, Session};
use towline_acp::schema::{
    AgentCapabilities, AvailableCommand, Implementation, InitializeRequest, InitializeResponse,
    ListSessionsRequest, ListSessionsResponse, LoadSessionRequest, LoadSessionResponse,
    NewSessionRequest, NewSessionResponse, PromptRequest, PromptResponse, ProtocolVersion,
    ResumeSessionRequest, ResumeSessionResponse, SessionCapabilities, SessionId,
    SessionListCapabilities, SessionResumeCapabilities, StopReason,
};
use towline_acp::wire::Closed;

pub(crate) async fn serve() -> Result<(), Closed> {
    let history = History::open().map_err(|error| Closed::Io(error.into()))?;
    agent::serve_stdio(Demo { history }).await
}

struct Demo {
    history: History,
}

impl Agent for Demo {
    async fn initialize(&self, _: InitializeRequest) -> Result<InitializeResponse> {
        let sessions = SessionCapabilities::new()
            .list(SessionListCapabilities::new())
            .resume(SessionResumeCapabilities::new());
        Ok(InitializeResponse::new(ProtocolVersion::V1)
            .agent_info(Implementation::new("towline-demo", env!("CARGO_PKG_VERSION")))
            .agent_capabilities(
                AgentCapabilities::new().load_session(true).session_capabilities(sessions),
            ))
    }

    async fn new_session(&self, request: NewSessionRequest) -> Result<NewSessionResponse> {
        Ok(NewSessionResponse::new(self.history.start(request.cwd)?))
    }

    async fn load_session(
        &self,
        request: LoadSessionRequest,
        session: Session,
    ) -> Result<LoadSessionResponse> {
        for exchange in self.history.reopen(&request.session_id, request.cwd)?.exchanges {
            session.user_text(exchange.prompt).await?;
            session.text(exchange.reply).await?;
        }
        Ok(LoadSessionResponse::new())
    }

    async fn resume_session(&self, request: ResumeSessionRequest) -> Result<ResumeSessionResponse> {
        self.history.reopen(&request.session_id, request.cwd)?;
        Ok(ResumeSessionResponse::new())
    }

    async fn list_sessions(&self, request: ListSessionsRequest) -> Result<ListSessionsResponse> {
        Ok(ListSessionsResponse::new(self.history.list(request.cwd.as_deref())))
    }

    async fn prompt(&self, request: PromptRequest, session: Session) -> Result<PromptResponse> {
        let prompt = agent::prompt_text(&request);
        let conversation = self.history.read(session.id())?;
        let reply = work::run(&errand::Errand::read(&prompt), &conversation, &session).await?;
        self.history.add(session.id(), conversation, prompt, reply)?;
        Ok(PromptResponse::new(StopReason::EndTurn))
    }

    fn available_commands(&self, _: &SessionId) -> Vec<AvailableCommand> {
        errand::COMMANDS.iter().map(|(name, about)| AvailableCommand::new(*name, *about)).collect()
    }
}
