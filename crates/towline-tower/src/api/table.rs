//! From a route's type and its handler to what serves it and what describes it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use axum::{Json, Router, middleware};
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};
use towline_http::Socket;
use towline_model::api::{Access, Describe, Endpoint, LARGEST_BODY, Problem, Raw, codes};
use towline_model::tools::describe;
use towline_model::{Code, Failure};

use super::User;
use super::access::Caller;
use crate::metrics::count;
use crate::{Result, Tower, too_large};

const BODY_PATIENCE: Duration = Duration::from_secs(60);
/// Routes whose success is a 201.
const CREATING: [&str; 2] = ["/api/runtime/nodes/register", "/api/runtime/join-tokens"];

/// A request whose caller has been let in.
pub(crate) struct Call<C> {
    pub(crate) tower: Arc<Tower>,
    pub(crate) caller: C,
}

/// A request for a WebSocket, to be accepted.
pub(crate) struct Upgrade(Parts, Arc<Tower>);

impl Upgrade {
    pub(crate) fn accept<F>(
        self,
        limit: usize,
        serve: impl FnOnce(Socket) -> F + Send + 'static,
    ) -> Response
    where
        F: Future<Output = ()> + Send + 'static,
    {
        towline_http::upgrade(
            Request::from_parts(self.0, Body::empty()),
            limit,
            &self.1.stop,
            serve,
        )
    }
}

#[derive(Default)]
pub(crate) struct Table {
    router: Router<Arc<Tower>>,
    paths: Map<String, Value>,
}

impl Table {
    pub(super) fn json<E, C, F>(
        &mut self,
        handler: impl Fn(Call<C>, E) -> F + Clone + Send + Sync + 'static,
    ) where
        E: Endpoint<Output: Serialize + JsonSchema>,
        C: Caller,
        F: Future<Output = Result<E::Output>> + Send + 'static,
    {
        let status = if CREATING.contains(&E::PATH) { StatusCode::CREATED } else { StatusCode::OK };
        self.describe::<E>(status, "application/json", describe::<E::Output>().1.into());
        self.serve(move |call, arguments, _| {
            // A task, so that what was begun is finished even if its caller leaves.
            let answering = tokio::spawn(
                handler(call, arguments)
                    .map(move |answer| Ok((status, Json(answer?)).into_response())),
            );
            async { answering.await.map_err(Failure::runtime)? }
        });
    }

    pub(crate) fn raw<E, C, F>(
        &mut self,
        media: &str,
        handler: impl Fn(Call<C>, E, Parts) -> F + Clone + Send + Sync + 'static,
    ) where
        E: Endpoint<Output = Raw>,
        C: Caller,
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        self.describe::<E>(StatusCode::OK, media, json!({"type": "string"}));
        self.serve(handler);
    }

    pub(crate) fn socket<E, C, F>(
        &mut self,
        handler: impl Fn(Call<C>, E, Upgrade) -> F + Clone + Send + Sync + 'static,
    ) where
        E: Endpoint<Output = Raw>,
        C: Caller,
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        self.describe::<E>(StatusCode::SWITCHING_PROTOCOLS, "application/json", json!({}));
        self.serve(move |call: Call<C>, arguments, request| {
            let upgrade = Upgrade(request, Arc::clone(&call.tower));
            handler(call, arguments, upgrade)
        });
    }

    fn serve<E, C, F>(
        &mut self,
        handler: impl Fn(Call<C>, E, Parts) -> F + Clone + Send + Sync + 'static,
    ) where
        E: Endpoint,
        C: Caller,
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        const {
            assert!(
                E::ACCESS as u8 == C::ACCESS as u8,
                "a handler must take the caller that its route declares"
            )
        };
        let serving = async move |State(tower): State<Arc<Tower>>, request: Request| {
            let for_person = wants_page(&request);
            let answering = async {
                let (mut request, body) = request.into_parts();
                let caller = tower.admit(&request).await?;
                let arguments = arguments(&mut request, body).await?;
                handler(Call { tower, caller }, arguments, request).await
            };
            answering.await.unwrap_or_else(|failure| refusal(&failure, for_person))
        };
        let method =
            Method::from_bytes(E::METHOD.as_bytes()).ok().and_then(|method| method.try_into().ok());
        self.router = std::mem::take(&mut self.router)
            .route(E::PATH, on(method.unwrap_or(MethodFilter::GET), serving));
    }

    fn describe<E: Endpoint>(&mut self, status: StatusCode, media: &str, output: Value) {
        let (summary, schema) = describe::<E>();
        self.add_operation([E::METHOD, E::PATH, &summary], E::ACCESS, schema.into(), E::has_body());
        let content = json!({"description": "Success", "content": {media: {"schema": output}}});
        self.paths[E::PATH][E::METHOD.to_lowercase()]["responses"][status.as_str()] = content;
    }

    fn add_operation(
        &mut self,
        [method, path, summary]: [&str; 3],
        access: Access,
        mut schema: Value,
        has_body: bool,
    ) {
        let in_path = |name: &str| path.contains(&format!("{{{name}}}"));
        let required = schema["required"].as_array().cloned().unwrap_or_default();
        let fields = schema["properties"].as_object().cloned().unwrap_or_default().into_iter();
        let (outside, inside): (Map<_, _>, Map<_, _>) =
            fields.partition(|(name, _)| in_path(name) || !has_body);
        let parameters = outside.iter().map(|(name, schema)| {
            let (place, needed) = if in_path(name) {
                ("path", true)
            } else {
                ("query", required.contains(&json!(name)))
            };
            json!({"name": name, "in": place, "required": needed, "schema": schema})
        });
        let security = match access {
            Access::Public => json!([]),
            Access::User => json!([{"user": []}, {"cookie": []}]),
            Access::Viewer => json!([{"user": []}, {"cookie": []}, {"ticket": []}]),
            Access::Node | Access::Agent => {
                json!([{json!(access).as_str().unwrap_or_default(): []}])
            }
        };
        let failure = json!({"description": "Failure", "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}});
        let mut operation = json!({
            "summary": summary,
            "parameters": parameters.collect::<Vec<_>>(),
            "security": security,
            "responses": {"default": failure},
        });
        if !inside.is_empty() {
            schema["required"] = required
                .into_iter()
                .filter(|name| name.as_str().is_some_and(|name| inside.contains_key(name)))
                .collect();
            schema["properties"] = inside.into();
            operation["requestBody"] = json!({"content": {"application/json": {"schema": schema}}});
        }
        self.paths.entry(path).or_insert(json!({}))[method.to_lowercase()] = operation;
    }

    pub(super) fn into_router(mut self, tower: &Arc<Tower>) -> Router {
        self.describe::<Describe>(StatusCode::OK, "application/json", json!({}));
        let bearer =
            |about: &str| json!({"type": "http", "scheme": "bearer", "description": about});
        let document = Arc::new(json!({
            "openapi": "3.1.0",
            "info": {"title": "Towline tower", "version": env!("CARGO_PKG_VERSION")},
            "paths": std::mem::take(&mut self.paths),
            "components": {
                "schemas": {"Problem": describe::<Problem>().1},
                "securitySchemes": {
                    "user": bearer("A user's token"),
                    "node": bearer("A node's token"),
                    "agent": bearer("An agent's token"),
                    "cookie": {"type": "apiKey", "in": "cookie", "name": super::access::COOKIE},
                    "ticket": {"type": "apiKey", "in": "query", "name": "ticket"},
                },
            },
        }));
        self.serve(move |_: Call<()>, Describe {}, _| {
            std::future::ready(Ok(Json(&*document).into_response()))
        });
        let unknown = async |State(tower): State<Arc<Tower>>, request: Request| {
            let for_person = wants_page(&request);
            let admitted = tower.admit::<User>(&request.into_parts().0).await;
            let unknown = || Failure::new(Code::NoSession, "There is no such route");
            refusal(&admitted.err().unwrap_or_else(unknown), for_person)
        };
        let router = self.router.fallback(unknown).method_not_allowed_fallback(unknown);
        router
            .layer(middleware::map_response_with_state(Arc::clone(tower), finish))
            .with_state(Arc::clone(tower))
    }
}

/// From the path, and from the query or the body.
async fn arguments<E: Endpoint>(request: &mut Parts, body: Body) -> Result<E> {
    let path = RawPathParams::from_request_parts(request, &()).await.map_err(Failure::usage)?;
    let path: Vec<(&str, &str)> = path.iter().collect();
    let invalid = |problem: &dyn std::fmt::Display| {
        Failure::usage(format_args!("Invalid request: {problem}"))
    };
    if !E::has_body() {
        let query = [
            &serde_urlencoded::to_string(path).map_err(|e| invalid(&e))?,
            request.uri.query().unwrap_or_default(),
        ];
        return serde_urlencoded::from_str(&query.join("&")).map_err(|e| invalid(&e));
    }
    let mut fields = fields(body).await?.map_err(|e| invalid(&e))?;
    fields.extend(path.into_iter().map(|(name, value)| (name.to_owned(), value.into())));
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|e| invalid(&e))
}

async fn fields(body: Body) -> Result<serde_json::Result<Map<String, Value>>> {
    let late = |_| Failure::new(Code::Timeout, "The request's body did not come within a minute");
    let bytes = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(body, LARGEST_BODY))
        .await
        .map_err(late)?;
    let bytes = bytes.map_err(|_| too_large("The request", LARGEST_BODY))?;
    Ok(serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }))
}

/// Whether a browser is going there.
fn wants_page(request: &Request) -> bool {
    request
        .headers()
        .get(header::ACCEPT)
        .is_some_and(|types| types.as_bytes().starts_with(b"text/html"))
}

fn refusal(failure: &Failure, for_person: bool) -> Response {
    let status = match (failure.detail.as_deref().unwrap_or_default(), failure.code) {
        (codes::UNAUTHENTICATED, _) => StatusCode::UNAUTHORIZED,
        (codes::CONFLICT | "APPROVAL_SETTLED", _) => StatusCode::CONFLICT,
        (codes::TOO_LARGE, _) => StatusCode::PAYLOAD_TOO_LARGE,
        (codes::RATE_LIMITED | "QUEUE_OWNER_OVERLOADED", _) => StatusCode::TOO_MANY_REQUESTS,
        (codes::NODE_AWAY | codes::DATABASE, _) => StatusCode::SERVICE_UNAVAILABLE,
        (_, Code::Usage) => StatusCode::UNPROCESSABLE_ENTITY,
        (_, Code::NoSession) => StatusCode::NOT_FOUND,
        (_, Code::PermissionDenied | Code::PermissionPromptUnavailable | Code::ExecDisabled) => {
            StatusCode::FORBIDDEN
        }
        (_, Code::Timeout) => StatusCode::GATEWAY_TIMEOUT,
        (_, Code::Runtime) => StatusCode::BAD_GATEWAY,
    };
    let challenge =
        (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
    let body = if for_person {
        crate::dashboard::refusal(failure)
    } else {
        Json(Problem::from(failure)).into_response()
    };
    (status, challenge, body).into_response()
}

async fn finish(State(tower): State<Arc<Tower>>, mut response: Response) -> Response {
    tower
        .metrics
        .responses
        .get(usize::from(response.status().as_u16() / 100))
        .inspect(|class| count(class, 1));
    let usual = [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'; sandbox"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    for (name, value) in usual {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
