//! The one check of who is calling, and how often.

use std::net::SocketAddr;
use std::num::NonZeroU32;

use axum::extract::ConnectInfo;
use axum::http::request::Parts;
use axum::http::{HeaderName, Method, header};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use towline_model::api::{Access, codes};
use towline_model::credential::{AGENT_PREFIX, hash};
use towline_model::{Code, Failure};

use crate::store::{Actor, Agent, NODE_PREFIX, TokenKind};
use crate::{Result, Tower, now};

pub(super) const COOKIE: &str = "towline_session";
/// No form can send a header, and no other site's script may without our leave.
const CSRF_HEADER: &str = "x-towline-csrf";
const PER_SECOND: NonZeroU32 = NonZeroU32::new(200).expect("not zero");
const AT_ONCE: NonZeroU32 = NonZeroU32::new(2000).expect("not zero");

#[derive(Clone)]
pub(crate) struct User {
    pub(crate) actor: Actor,
    pub(super) token_id: String,
}

#[derive(Clone)]
pub(crate) struct NodeCaller {
    pub(crate) owner: String,
    pub(crate) id: String,
    pub(crate) token_hash: String,
}

pub(crate) enum Principal {
    Nobody,
    User(User),
    Node(NodeCaller),
    Agent(Agent),
}

/// Those whom a route lets in. A handler names one, and it must be the one that its route declares.
pub(crate) trait Caller: Sized + Send + 'static {
    const ACCESS: Access;
    fn admit(principal: Principal) -> Result<Self, Principal>;
}

macro_rules! callers {
    ($($caller:ty: $access:ident, $($principal:pat => $admitted:expr),*;)*) => {$(
        impl Caller for $caller {
            const ACCESS: Access = Access::$access;

            fn admit(principal: Principal) -> Result<Self, Principal> {
                #[allow(unreachable_patterns, reason = "a public route lets in all")]
                match principal {
                    $($principal => Ok($admitted),)*
                    other => Err(other),
                }
            }
        }
    )*};
}

callers! {
    (): Public, _ => ();
    User: User, Principal::User(user) => user;
    Option<User>: Viewer, Principal::User(user) => Some(user), Principal::Nobody => None;
    NodeCaller: Node, Principal::Node(node) => node;
    Agent: Agent, Principal::Agent(agent) => agent;
}

pub(crate) fn unauthenticated() -> Failure {
    let message = "This needs a credential, and there was none that is still good";
    Failure::new(Code::PermissionDenied, message).with_detail(codes::UNAUTHENTICATED)
}

/// Counts the requests of each credential, and of each address that has none.
pub(crate) struct Limiter(DefaultKeyedRateLimiter<String>);

impl Default for Limiter {
    fn default() -> Self {
        Self(RateLimiter::keyed(Quota::per_second(PER_SECOND).allow_burst(AT_ONCE)))
    }
}

impl Limiter {
    pub(crate) fn check(&self, who: &String) -> Result<()> {
        self.0.check_key(who).map_err(|_| {
            let message = format!(
                "Over the limit of {PER_SECOND} requests a second, in bursts of up to {AT_ONCE}"
            );
            Failure::runtime(message).with_detail(codes::RATE_LIMITED)
        })
    }

    pub(crate) fn forget_idle(&self) {
        self.0.retain_recent();
    }
}

impl User {
    pub(crate) fn owner(&self) -> &str {
        &self.actor.owner
    }

    /// For a stream, which outlives the check at its start.
    pub(crate) async fn check_still_good(&self, tower: &Tower) -> Result<()> {
        Self::with_token(tower, &self.token_id).await.map(drop)
    }

    /// Whoever has the token `id`. An id proves nothing: the caller must have other proof.
    pub(crate) async fn with_token(tower: &Tower, id: &str) -> Result<Self> {
        let owner = tower.db.token_owner(id).await?.ok_or_else(unauthenticated)?;
        Ok(Self { actor: Actor::user(&owner), token_id: id.into() })
    }

    /// Counts a frame as a request.
    pub(crate) fn check_rate(&self, tower: &Tower) -> Result<()> {
        tower.limiter.check(&self.token_id)
    }
}

impl Tower {
    pub(super) async fn admit<C: Caller>(&self, request: &Parts) -> Result<C> {
        let text = |name: HeaderName| {
            request.headers.get(name).map(|value| value.to_str().unwrap_or_default())
        };
        let refused = |why: &str| Failure::new(Code::PermissionDenied, why);
        let host = text(header::HOST).unwrap_or_default();
        if text(header::ORIGIN).is_some_and(|origin| {
            !towline_http::accepts_origin(origin, host, &self.options.origins)
        }) {
            return Err(refused("This Origin is not accepted; see towline tower --allow-origin"));
        }
        let bearer = text(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let cookies = cookie::Cookie::split_parse(text(header::COOKIE).unwrap_or_default());
        let principal = match (bearer, cookies.flatten().find(|cookie| cookie.name() == COOKIE)) {
            _ if C::ACCESS == Access::Public => Principal::Nobody,
            (Some(token), _) => self.identify(TokenKind::User, token).await?,
            (None, Some(_))
                if request.method != Method::GET && !request.headers.contains_key(CSRF_HEADER) =>
            {
                return Err(refused("With a cookie, a change needs the header X-Towline-CSRF"));
            }
            (None, Some(cookie)) => self.identify(TokenKind::Cookie, cookie.value()).await?,
            (None, None) => Principal::Nobody,
        };
        let address =
            request.extensions.get::<ConnectInfo<SocketAddr>>().map(|from| from.ip().to_string());
        self.limiter.check(match &principal {
            Principal::Nobody => address.as_ref().unwrap_or(&self.id),
            Principal::User(user) => &user.token_id,
            Principal::Node(node) => &node.id,
            Principal::Agent(agent) => &agent.session,
        })?;
        C::admit(principal).map_err(|principal| match principal {
            Principal::Nobody => unauthenticated(),
            _ => refused("This credential is not for this route"),
        })
    }

    async fn identify(&self, kind: TokenKind, token: &str) -> Result<Principal> {
        let token_hash = hash(token);
        let found = if kind == TokenKind::User && token.starts_with(NODE_PREFIX) {
            let node = self.db.node_bearer(&token_hash).await?;
            node.map(|(owner, id)| Principal::Node(NodeCaller { owner, id, token_hash }))
        } else if kind == TokenKind::User && token.starts_with(AGENT_PREFIX) {
            let fresh = now() - self.options.secret_life.as_millis() as i64;
            self.db.agent_bearer(&token_hash, fresh).await?.map(Principal::Agent)
        } else {
            let user = self.db.bearer(kind, &token_hash).await?;
            user.map(|(owner, token_id)| {
                Principal::User(User { actor: Actor::user(&owner), token_id })
            })
        };
        Ok(found.unwrap_or(Principal::Nobody))
    }
}
