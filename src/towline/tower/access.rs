//! `login`, `logout` and `token`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::json;
use towline_client::{Login, Tower};
use towline_model::Failure;
use towline_model::api::{
    self, Address, CreateLink, CreateToken, Issued, ListTokens, Me, RevokeToken, SignOut, codes,
};
use towline_session::text_file;
use towline_tower::Admin;
use url::{Host, Url};

use super::when;
use crate::consent;
use crate::towline::{Context, notice};

/// How a tower is reached.
#[derive(Args)]
pub(in crate::towline) struct Reach {
    /// The tower. For several replicas, their URLs with commas between
    pub(super) url: Option<String>,
    /// Trust these certificates (PEM) for it, in place of the system's
    #[arg(long, value_name = "FILE", requires = "url")]
    ca_cert: Option<PathBuf>,
    /// Use http beyond loopback, on a network that encrypts it
    #[arg(long, requires = "url")]
    allow_http: bool,
}

#[derive(Args)]
pub(in crate::towline) struct SignIn {
    #[command(flatten)]
    reach: Reach,
    /// Your token, unless the URL is a sign-in link [default: from stdin]
    #[arg(long, env = "TOWLINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Print a link that signs in a browser, or another machine
    #[arg(long, conflicts_with = "url")]
    link: bool,
}

#[derive(Args)]
pub(in crate::towline) struct Tokens {
    #[command(subcommand)]
    command: Option<TokenCommand>,
    /// Act as this user, who is made if they are new, with --database and no login
    #[arg(long, global = true, requires = "database")]
    user: Option<String>,
    /// The tower's database
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "TOWLINE_DATABASE",
        hide_env_values = true
    )]
    database: Option<String>,
}

#[derive(Subcommand)]
enum TokenCommand {
    /// List tokens and signed-in browsers (the default)
    List,
    /// Print a new token
    Create {
        /// What it is for
        #[arg(default_value = "token")]
        name: String,
    },
    /// Revoke one, by its id
    Revoke { id: String },
}

impl Reach {
    /// With the code in it, if it is a sign-in link.
    pub(super) fn read(&self) -> Result<Option<(Address, Option<String>)>, Failure> {
        let (Some(given), mut address, mut code) = (&self.url, Address::default(), None) else {
            return Ok(None);
        };
        for text in given.split(',').map(str::trim) {
            let url = Url::parse(text).ok().filter(|url| {
                matches!(url.scheme(), "http" | "https") && url.username().is_empty()
            });
            let url = url.ok_or_else(|| {
                Failure::usage("A tower's URL is https://HOST or https://HOST:PORT")
            })?;
            let loopback = match url.host() {
                Some(Host::Ipv4(address)) => address.is_loopback(),
                Some(Host::Ipv6(address)) => address.is_loopback(),
                host => host == Some(Host::Domain("localhost")),
            };
            if url.scheme() == "http" && !loopback && !self.allow_http {
                return Err(Failure::usage(
                    "Over http the token would travel in the clear; use https, or --allow-http on a network that encrypts it",
                ));
            }
            code = code.or(url
                .query_pairs()
                .find(|(key, _)| key == "code")
                .map(|(_, code)| code.into_owned()));
            address.urls.push(url.origin().ascii_serialization());
        }
        let read = |path: &PathBuf| {
            text_file::read_settings(path).map_err(|error| {
                Failure::usage(format_args!("Cannot read {}: {error}", path.display()))
            })
        };
        address.authority = self.ca_cert.as_ref().map(read).transpose()?;
        Ok(Some((address, code)))
    }
}

/// From a terminal unseen, or from a pipe.
pub(super) fn read_secret(what: &str) -> Result<String, Failure> {
    let read = match consent::has_terminal() {
        true => cliclack::password(what).mask('•').interact(),
        false => text_file::read(std::io::stdin(), 1 << 20).map(|read| read.text),
    };
    let secret = read.map_err(Failure::runtime)?.trim().to_owned();
    if secret.is_empty() {
        Err(Failure::usage(format_args!("{what} is needed, with --token or on stdin")))
    } else {
        Ok(secret)
    }
}

pub(super) async fn sign_in_link(tower: &Tower) -> Result<String, Failure> {
    let code = tower.call(&CreateLink {}).await?.token;
    Ok(format!("{}/login?code={code}", tower.url()))
}

pub(super) async fn login(context: &Context, args: SignIn) -> Result<u8, Failure> {
    let home = &context.host.home;
    let tower = match args.reach.read()? {
        None if args.link => {
            let link = sign_in_link(context.fleet.tower()?).await?;
            return context.answer(&json!({"link": link}), || format!("{link}\n"));
        }
        None => context.fleet.tower()?.clone(),
        Some((address, code)) => {
            let (anonymous, name) = (
                Tower::new(home, &address, "")?,
                format!("towline on {}", super::nodes::hostname()),
            );
            let token = match (code, args.token) {
                (Some(code), _) => anonymous.call(&api::SignIn { code, name }).await?.token,
                (None, token) => token.map_or_else(|| read_secret("A token"), Ok)?,
            };
            let user = anonymous.with_token(&token).call(&Me {}).await?.user;
            Login { tower: address, user, token: token.trim().into() }.save(home)?;
            anonymous.with_token(&token)
        }
    };
    let user = tower.call(&Me {}).await?.user;
    let said = format!("signed in to {} as {user}", tower.url());
    context.answer(&json!({"url": tower.url(), "user": user}), || {
        context.paint.line(crate::towline::show::Tone::Plain, &said) + "\n"
    })
}

pub(super) async fn logout(context: &Context) -> Result<u8, Failure> {
    match context.fleet.tower()?.call(&SignOut {}).await {
        Err(failure) if !failure.is(codes::UNAUTHENTICATED) => {
            notice(format_args!("the token was not revoked: {failure}"))
        }
        _ => {}
    }
    Login::forget(&context.host.home)?;
    context.confirm("signed out")
}

pub(super) async fn tokens(context: &Context, args: Tokens) -> Result<u8, Failure> {
    let admin = match args.user.as_deref().zip(args.database.as_deref()) {
        Some((user, database)) => Some((Admin::open(database).await?, user)),
        None => None,
    };
    match args.command.unwrap_or(TokenCommand::List) {
        TokenCommand::List => {
            let tokens = match &admin {
                Some((admin, user)) => admin.tokens(user).await?,
                None => context.fleet.tower()?.call(&ListTokens {}).await?,
            };
            context.list(&tokens, ["ID", "NAME", "MADE", "EXPIRES"], |token| {
                [
                    token.id.clone(),
                    token.name.clone(),
                    when(Some(&token.created_at)),
                    when(token.expires_at.as_deref()),
                ]
            })
        }
        TokenCommand::Create { name } => print_issued(
            context,
            &match &admin {
                Some((admin, user)) => admin.create_token(user, &name).await?,
                None => context.fleet.tower()?.call(&CreateToken { name }).await?,
            },
        ),
        TokenCommand::Revoke { id } => {
            match &admin {
                Some((admin, user)) => admin.revoke(user, &id).await?,
                None => context.fleet.tower()?.call(&RevokeToken { id: id.clone() }).await?,
            }
            context.confirm(format_args!("revoked {id}"))
        }
    }
}

pub(super) fn print_issued(context: &Context, issued: &Issued) -> Result<u8, Failure> {
    context.answer(issued, || {
        context.paint.line(crate::towline::show::Tone::Plain, &issued.token) + "\n"
    })
}
