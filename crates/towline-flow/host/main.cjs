// Runs a flow's own code when the runner asks. The graph, the clock and the files are the runner's.
"use strict";

const callbacks = require("./callbacks.cjs");
const { Channel } = require("./channel.cjs");
const { loadFlow } = require("./loader.cjs");
const { snapshot } = require("./snapshot.cjs");

/** What the flow has printed must come before our result, and its pipes must not refuse ours. */
async function settleOutput() {
  for (const stream of [process.stdout, process.stderr]) {
    await new Promise((resolve) => stream.write("", resolve));
    /** @type {any} */ (stream)._handle?.setBlocking?.(true);
  }
}

const channel = new Channel({
  ...callbacks.methods,
  /** @param {{path: string}} params */
  async load({ path }) {
    const flow = await loadFlow(path);
    callbacks.serve(flow, path, channel);
    return snapshot(flow);
  },
  ping: () => null,
  values: () => settleOutput().then(callbacks.allValues),
  leave: () => channel.leave(),
  exit: () => settleOutput().finally(() => process.exit(0)),
});

// The terminal sends these to the runner too, which decides what they mean.
for (const signal of ["SIGINT", "SIGHUP"]) process.on(signal, () => {});
process.on("uncaughtExceptionMonitor", (error) => {
  if (process.listenerCount("uncaughtException") === 0) channel.notify("crashed", { message: error?.message ?? String(error) });
});
