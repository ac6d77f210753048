// A flow without its callbacks: the bundle's `flow.json`, and all that the runner knows of the graph.
"use strict";

/** @type {Record<string, (node: any) => object>} What is absent is left out when this is written. */
const PARTICULARS = {
  compute: () => ({ hasRun: true }),
  checkpoint: ({ summary, run }) => ({ summary: summary || undefined, hasRun: Boolean(run) }),
  action: (node) => ({
    actionExecution: "exec" in node ? "shell" : "function",
    hasRun: "run" in node,
    hasExec: "exec" in node,
    hasParse: typeof node.parse === "function",
  }),
  acp: ({ profile, model, session, cwd, parse }) => ({
    profile: profile || undefined,
    model,
    session: { handle: session?.handle || undefined, isolated: session?.isolated || undefined },
    cwd: typeof cwd === "string" ? { mode: "static", value: cwd } : { mode: cwd ? "dynamic" : "default" },
    hasPrompt: true,
    hasParse: Boolean(parse),
  }),
  fanOut: ({ branches, each, concurrency, settle }) => ({ branches: branches && ofAll(branches), each: each && ofNode(each), concurrency, settle }),
};

/**
 * @param {import("acpx/flows").FlowNodeDefinition} node
 * @returns {object}
 */
function ofNode(node) {
  const { nodeType, timeoutMs, heartbeatMs, statusDetail, retries, retryDelayMs } = node;
  return { nodeType, timeoutMs, heartbeatMs, statusDetail: statusDetail || undefined, retries, retryDelayMs, ...PARTICULARS[nodeType]?.(node) };
}

/** @param {Record<string, import("acpx/flows").FlowNodeDefinition>} nodes */
function ofAll(nodes) {
  return Object.fromEntries(Object.entries(nodes).map(([id, node]) => [id, ofNode(node)]));
}

/** @param {import("acpx/flows").FlowDefinition} flow */
function snapshot({ name, run, permissions, startAt, maxSteps, nodes, edges }) {
  const titled = run?.title === undefined ? undefined : { hasTitle: true };
  return { schema: "acpx.flow-definition-snapshot.v1", name, run: titled, permissions, startAt, maxSteps, nodes: ofAll(nodes), edges };
}

module.exports = { snapshot };
