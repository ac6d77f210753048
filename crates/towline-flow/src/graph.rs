//! A flow's nodes and edges, and where each step leads. No I/O.

use std::collections::HashSet;
use std::fmt::Write;

use indexmap::IndexMap;
use serde::Deserialize;
use towline_acp::Mode;
use towline_acp::json::{Json, JsonBuf};
use towline_model::Failure;

use crate::Result;

/// A flow without its callbacks. Its shape has been checked by the host.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Graph {
    /// The flow's name.
    pub name: String,
    pub(crate) permissions: Option<Needs>,
    pub(crate) start_at: String,
    pub(crate) max_steps: Option<u64>,
    pub(crate) nodes: IndexMap<String, Node>,
    edges: Vec<Edge>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Needs {
    pub(crate) required_mode: Mode,
    #[serde(default)]
    pub(crate) require_explicit_grant: bool,
    pub(crate) reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Node {
    pub(crate) node_type: String,
    pub(crate) timeout_ms: Option<f64>,
    pub(crate) heartbeat_ms: Option<f64>,
    pub(crate) status_detail: Option<String>,
    pub(crate) retries: u64,
    pub(crate) retry_delay_ms: Option<f64>,
    has_exec: bool,
    pub(crate) profile: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) session: Sharing,
    pub(crate) branches: IndexMap<String, Node>,
    pub(crate) each: Option<Box<Node>>,
    pub(crate) concurrency: Option<usize>,
    pub(crate) settle: bool,
    /// The place of its edge.
    #[serde(skip)]
    edge: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Sharing {
    pub(crate) handle: Option<String>,
    pub(crate) isolated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Compute,
    Function,
    Shell,
    Acp,
    Checkpoint,
    FanOut,
}

#[derive(Deserialize)]
struct Edge {
    from: String,
    to: Option<String>,
    switch: Option<Switch>,
}

#[derive(Deserialize)]
struct Switch {
    on: String,
    cases: IndexMap<String, String>,
    otherwise: Option<String>,
}

impl Node {
    pub(crate) fn kind(&self) -> Kind {
        match &*self.node_type {
            "action" if self.has_exec => Kind::Shell,
            "action" => Kind::Function,
            "acp" => Kind::Acp,
            "checkpoint" => Kind::Checkpoint,
            "fanOut" => Kind::FanOut,
            _ => Kind::Compute,
        }
    }
}

impl Edge {
    /// Each target, with what leads there.
    fn targets(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        let switch = self.switch.iter().flat_map(|switch| {
            let cases = switch.cases.iter().map(|(case, to)| (Some(&**case), &**to));
            cases.chain(switch.otherwise.as_deref().map(|to| (Some("otherwise"), to)))
        });
        self.to.as_deref().map(|to| (None, to)).into_iter().chain(switch)
    }
}

impl Switch {
    /// Its path from a node's result.
    fn path(&self) -> Result<Vec<&str>> {
        let roots = [("$result.", None), ("$output.", Some("output")), ("$.", Some("output"))];
        let path = roots.into_iter().find_map(|(root, first)| {
            Some(first.into_iter().chain(self.on.strip_prefix(root)?.split('.')))
        });
        path.map(Iterator::collect)
            .ok_or_else(|| Failure::runtime(format_args!("Unsupported JSON path: {}", self.on)))
    }
}

impl Graph {
    pub(crate) fn read(snapshot: &JsonBuf) -> Result<Self> {
        let invalid =
            |problem| Failure::runtime(format_args!("Invalid flow definition: {problem}"));
        let Self { mut nodes, start_at, edges, name, permissions, max_steps } =
            snapshot.json().try_decode().map_err(invalid)?;
        let fault = |what: &str, id: &str| Failure::runtime(format_args!("Flow {what}: {id}"));
        nodes.get(&start_at).ok_or_else(|| fault("start node is missing", &start_at))?;
        for (index, edge) in edges.iter().enumerate() {
            let from = nodes
                .get_mut(&edge.from)
                .ok_or_else(|| fault("edge references unknown from-node", &edge.from))?;
            if from.edge.replace(index).is_some() {
                return Err(fault("node must not declare multiple outgoing edges", &edge.from));
            }
            if let Some((case, to)) = edge.targets().find(|(_, to)| !nodes.contains_key(*to)) {
                return Err(fault(
                    &format!(
                        "{} references unknown to-node",
                        if case.is_some() { "switch" } else { "edge" }
                    ),
                    to,
                ));
            }
        }
        Ok(Self { name, permissions, start_at, max_steps, nodes, edges })
    }

    fn edge(&self, from: &str) -> Option<&Edge> {
        self.edges.get(self.nodes.get(from)?.edge?)
    }

    /// The path within the output of `from` that its switch looks at. The host has to follow that,
    /// since an output is more than its JSON.
    pub(crate) fn probe(&self, from: &str) -> Option<Vec<&str>> {
        let mut path = self.edge(from)?.switch.as_ref()?.path().ok()?;
        (path.remove(0) == "output").then_some(path)
    }

    /// Where a step that went well leads, if anywhere. `probed` is what [`probe`](Self::probe) found.
    pub(crate) fn next(
        &self,
        from: &str,
        result: impl FnOnce() -> JsonBuf,
        probed: &JsonBuf,
    ) -> Result<Option<&str>> {
        let Some(edge) = self.edge(from) else { return Ok(None) };
        let Some(switch) = &edge.switch else { return Ok(edge.to.as_deref()) };
        let value = match switch.path()?[..] {
            ["output", ..] => probed.clone(),
            [field] => result().json().get(field).to_buf(),
            _ => JsonBuf::default(),
        };
        let (on, key) = (&switch.on, key_of(value.json()));
        let to = key.as_ref().and_then(|key| switch.cases.get(key)).or(switch.otherwise.as_ref());
        to.map(|to| Some(&**to)).ok_or_else(|| match key {
            Some(_) => {
                Failure::runtime(format_args!("No flow switch case for {on}={}", value.as_str()))
            }
            None => Failure::runtime(format_args!("Flow switch value must be scalar for {on}")),
        })
    }

    /// Where a step that failed leads. Only a case that names it catches a failure: `otherwise` would
    /// carry on as if all had gone well.
    pub(crate) fn recovery(&self, from: &str, result: &JsonBuf) -> Option<&str> {
        let switch = self.edge(from)?.switch.as_ref()?;
        let key = key_of(result.json().get(switch.on.strip_prefix("$result.")?))?;
        switch.cases.get(&key).map(|to| &**to)
    }

    /// Whether any node has a model of its own.
    pub(crate) fn chooses_models(&self) -> bool {
        let with_parts = self
            .nodes
            .values()
            .flat_map(|node| node.branches.values().chain(node.each.as_deref()).chain([node]));
        with_parts.into_iter().any(|node| node.model.is_some())
    }

    /// Whether any failure of `from` could lead on.
    pub(crate) fn has_recovery(&self, from: &str) -> bool {
        self.edge(from)
            .and_then(|edge| edge.switch.as_ref())
            .is_some_and(|switch| switch.on.starts_with("$result."))
    }

    /// Fails on what a run would only find on its way, and gives the nodes that none can reach.
    pub fn examine(&self) -> Result<Vec<&str>> {
        self.edges
            .iter()
            .flat_map(|edge| &edge.switch)
            .try_for_each(|switch| switch.path().map(drop))?;
        let (mut reached, mut open) = (HashSet::from([&*self.start_at]), vec![&*self.start_at]);
        while let Some(from) = open.pop() {
            open.extend(
                self.edge(from)
                    .into_iter()
                    .flat_map(Edge::targets)
                    .map(|(_, to)| to)
                    .filter(|to| reached.insert(to)),
            );
        }
        Ok(self.nodes.keys().map(|id| &**id).filter(|id| !reached.contains(id)).collect())
    }

    /// As a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        let name = |id: &str| format!("n{}", self.nodes.get_index_of(id).unwrap_or_default());
        let mut chart = format!("flowchart TD\n  start((start)) --> {}\n", name(&self.start_at));
        for (id, node) in &self.nodes {
            let (own, each) = (name(id), node.each.iter().map(|each| ("each item", &**each)));
            if node.kind() != Kind::FanOut {
                let _ = writeln!(chart, "  {own}{}", shape(id, node));
                continue;
            }
            let _ = writeln!(chart, "  subgraph {own} [{}]", quoted(id));
            for (index, (key, branch)) in
                node.branches.iter().map(|(key, branch)| (&**key, branch)).chain(each).enumerate()
            {
                let _ = writeln!(chart, "    {own}b{index}{}", shape(key, branch));
            }
            chart += "  end\n";
        }
        for edge in &self.edges {
            for (case, to) in edge.targets() {
                let label = case.map_or_default(|case| format!("|{}|", quoted(case)));
                let _ = writeln!(chart, "  {} -->{label} {}", name(&edge.from), name(to));
            }
        }
        chart
    }
}

fn key_of(value: Json<'_>) -> Option<String> {
    let scalar = value.present().filter(|value| !value.is_object() && !value.is_array())?;
    Some(scalar.string().unwrap_or_else(|| scalar.raw().into()))
}

fn shape(id: &str, node: &Node) -> String {
    let (open, close) = match node.kind() {
        Kind::Acp => ("([", "])"),
        Kind::Checkpoint => ("{{", "}}"),
        Kind::Shell | Kind::Function => ("[[", "]]"),
        Kind::Compute | Kind::FanOut => ("[", "]"),
    };
    format!("{open}{}{close}", quoted(id))
}

/// Mermaid reads markup even in quotes, and takes no empty label.
fn quoted(text: &str) -> String {
    let plain = |character: char| character.is_alphanumeric() || " _-./".contains(character);
    let escaped =
        text.chars().map(|c| if plain(c) { c.to_string() } else { format!("#{};", u32::from(c)) });
    format!("\"{}\"", if text.is_empty() { " ".into() } else { escaped.collect::<String>() })
}
