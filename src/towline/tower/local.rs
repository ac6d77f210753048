//! `up` and `down`: a tower of one's own, in the background.

use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;
use towline_client::{LocalTower, Login, Tower};
use towline_model::Failure;
use towline_model::api::{Address, CreateJoinToken, Me, codes};
use towline_session::node::Membership;
use towline_tower::Admin;

use super::serve::USUAL_ADDRESS;
use super::{access, nodes};
use crate::towline::{Context, notice};

/// The one user of a local tower.
const USER: &str = "me";

#[derive(clap::Args)]
pub(in crate::towline) struct Up {
    /// Listen at this port on loopback [default: as before, else 7433, else any]
    #[arg(long)]
    port: Option<u16>,
    /// Open the dashboard in a browser
    #[arg(long)]
    open: bool,
}

pub(super) async fn up(context: &Context, args: Up) -> Result<u8, Failure> {
    let home = &context.host.home;
    if Login::is_withheld() {
        return context.fleet.tower().map(|_| 0);
    }
    let _alone = context.host.lock_name("\0up").await?;
    let (login, membership) = (Login::find(home)?, home.membership()?);
    let others = login
        .iter()
        .map(|login| &login.tower)
        .chain(membership.iter().map(|membership| &membership.tower));
    if let Some(other) = others.into_iter().find(|tower| !tower.local) {
        let message = format!(
            "This machine uses the tower at {}; run `towline logout` and `towline node leave` first",
            other.urls.join(",")
        );
        return Err(Failure::usage(message));
    }
    let database = format!("sqlite:{}", home.own("tower").join("tower.db").display());
    let listening = match LocalTower::running(home) {
        Some(running)
            if args.port.is_some_and(|port| port != 0 && port != running.address.port()) =>
        {
            return Err(Failure::usage(format_args!(
                "The tower is running at {}; run `towline down` first",
                running.address
            )));
        }
        Some(running) => running.address,
        None => start(context, &database, args.port).await?,
    };
    let address =
        Address { urls: vec![format!("http://{listening}")], authority: None, local: true };
    let mut token = login.map_or_default(|login| login.token);
    let anonymous = Tower::new(home, &address, "")?;
    if anonymous.with_token(&token).insist(&Me {}, true).await.is_err() {
        token = Admin::open(&database).await?.create_token(USER, "towline up").await?.token;
    }
    let tower = anonymous.with_token(&token);
    Login { tower: address.clone(), user: USER.into(), token }.save(home)?;

    let known = async |membership: &Membership| {
        let asked = anonymous
            .with_token(&membership.token)
            .call(&towline_model::api::Provide::default())
            .await;
        !asked.is_err_and(|failure| failure.is(codes::UNAUTHENTICATED))
    };
    let membership = match membership {
        Some(membership) if known(&membership).await => Membership { tower: address, ..membership },
        _ => {
            nodes::register(
                context,
                &anonymous,
                tower.call(&CreateJoinToken {}).await?.token,
                None,
                Vec::new(),
            )
            .await?
        }
    };
    home.join(&membership, &home.attach_secret())?;
    nodes::await_link(context, &tower, &membership).await?;
    let link = access::sign_in_link(&tower).await?;
    if args.open {
        open::that_detached(&link)
            .unwrap_or_else(|error| notice(format_args!("cannot open a browser: {error}")));
    }
    let json = json!({"url": format!("http://{listening}"), "link": link, "node": membership.name});
    context.answer(&json, || format!("The tower is up, with this machine as its node {}. Sign in within ten minutes:\n\n  {link}\n\n", membership.name))
}

async fn start(
    context: &Context,
    database: &str,
    port: Option<u16>,
) -> Result<SocketAddr, Failure> {
    let (home, log) = (&context.host.home, context.host.home.own("tower").join("tower.log"));
    let usual =
        LocalTower::last(home).map_or(USUAL_ADDRESS.into(), |last| last.address.to_string());
    let listen = match port {
        None if TcpListener::bind(&usual).is_ok() => usual,
        port => format!("127.0.0.1:{}", port.unwrap_or(0)),
    };
    let starting = async {
        towline_session::write_private(&log, b"")?;
        let mut command = Command::new(&context.host.program.0);
        command.args(["tower", "--local", "--database", database, "--listen", &listen]);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(std::fs::File::options().append(true).open(&log)?);
        towline_process::make_independent(&mut command);
        let mut child = tokio::process::Command::from(command).spawn()?;
        loop {
            if let Some(running) = LocalTower::running(home) {
                return Ok(running.address);
            }
            if tokio::time::timeout(Duration::from_millis(5), child.wait()).await.is_ok() {
                return Err(std::io::Error::other(
                    std::fs::read_to_string(&log)?
                        .trim()
                        .trim_start_matches(crate::towline::PREFIX)
                        .to_owned(),
                ));
            }
        }
    };
    starting.await.map_err(|error: std::io::Error| {
        Failure::runtime(format_args!("The tower did not start: {error}"))
    })
}

pub(super) async fn down(context: &Context) -> Result<u8, Failure> {
    let Some(LocalTower { pid, birth, .. }) = LocalTower::running(&context.host.home) else {
        return context.confirm("no tower is running here");
    };
    match birth {
        Some(birth) if towline_process::retire(pid, &birth, Duration::from_secs(5)).await => {
            context.confirm("stopped the tower")
        }
        _ => Err(Failure::runtime(format_args!("Cannot stop the tower, which is process {pid}"))),
    }
}
