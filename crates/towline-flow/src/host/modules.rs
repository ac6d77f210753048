//! Finding and compiling a flow's modules, when its Node asks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oxc_resolver::{
    ResolveError, ResolveOptions, Resolver, TsconfigDiscovery, TsconfigOptions, TsconfigReferences,
};
use parking_lot::Mutex;
use serde::Deserialize;
use towline_acp::RpcError;
use towline_acp::wire::{Frame, Inbox, Peer};
use towline_model::Failure;
use towline_session::text_file;

use super::typescript::{self, Format};
use crate::{Result, failed_at, sha256};

const LARGEST_MODULE: u64 = 64 << 20;

pub(super) struct Modules {
    for_require: Resolver,
    for_import: Resolver,
    pub(super) sources: Mutex<BTreeMap<PathBuf, String>>,
}

#[derive(Deserialize)]
struct Request {
    /// The module, or for `resolve` the one that imports.
    path: PathBuf,
    #[serde(default)]
    specifier: String,
    format: Format,
}

impl Modules {
    pub(super) fn new() -> Self {
        let words = |words: &str| words.split(' ').map(str::to_owned).collect::<Vec<_>>();
        let config_file = std::path::absolute("tsconfig.json").ok().filter(|path| path.is_file());
        let aliases = [
            (".js", ".ts .tsx .js"),
            (".jsx", ".tsx .jsx"),
            (".mjs", ".mts .mjs"),
            (".cjs", ".cts .cjs"),
        ];
        let options = |condition: &str| ResolveOptions {
            tsconfig: config_file.clone().map(|config_file| {
                TsconfigDiscovery::Manual(TsconfigOptions {
                    config_file,
                    references: TsconfigReferences::Disabled,
                })
            }),
            condition_names: words(&format!("node {condition}")),
            extensions: words(".ts .tsx .js .jsx .json .mts .mjs .cts .cjs"),
            extension_alias: aliases.map(|(written, meant)| (written.into(), words(meant))).into(),
            ..ResolveOptions::default()
        };
        let (for_require, for_import) =
            (Resolver::new(options("require")), Resolver::new(options("import")));
        Self { for_require, for_import, sources: Mutex::default() }
    }

    pub(super) async fn serve(self: Arc<Self>, peer: Peer, mut inbox: Inbox) {
        while let Ok(frame) = inbox.next().await {
            let answer = self
                .answer(&frame)
                .map_err(|failure| RpcError::new(RpcError::INTERNAL, &failure.message));
            peer.respond(frame.id(), answer);
        }
    }

    /// `None` leaves it to Node.
    fn answer(&self, frame: &Frame) -> Result<Option<String>> {
        let Request { path, specifier, format } =
            frame.params().try_decode().map_err(Failure::runtime)?;
        if frame.is("resolve") {
            return Ok(self
                .resolve(&path, &specifier, format)?
                .map(|found| found.to_string_lossy().into_owned()));
        }
        let bytes = std::fs::read(&path).map_err(|error| failed_at(&path, error))?;
        if !path.iter().any(|part| part == "node_modules") {
            self.sources.lock().insert(path.clone(), sha256(&bytes));
        }
        typescript::compile(&path, format, || match text_file::read(&*bytes, LARGEST_MODULE) {
            Ok(text) if text.damaged => Err(failed_at(&path, "not UTF-8 text; save it as UTF-8")),
            read => read.map(|text| text.text).map_err(|error| failed_at(&path, error)),
        })
    }

    fn resolve(&self, from: &Path, specifier: &str, format: Format) -> Result<Option<PathBuf>> {
        let find = |resolver: &Resolver| {
            // A flow may have written the file since it was last looked for.
            resolver.resolve_file(from, specifier).or_else(|_| {
                resolver.clear_cache();
                resolver.resolve_file(from, specifier)
            })
        };
        let found = match format {
            Format::Commonjs => find(&self.for_require).or_else(|_| find(&self.for_import)),
            Format::Module => find(&self.for_import),
        };
        match found {
            Ok(found) => Ok(Some(found.into_path_buf())),
            Err(
                problem @ (ResolveError::Json(_)
                | ResolveError::TsconfigNotFound(_)
                | ResolveError::TsconfigLoadFailed { .. }),
            ) => Err(Failure::runtime(format_args!("Cannot resolve {specifier:?}: {problem}"))),
            Err(_) => Ok(None),
        }
    }
}
