import { parseArgs } from "node:util";

import { Agent } from "./agent.mjs";
import { storedLines } from "./state.mjs";

const [flag, word, words] = [{ type: "boolean" }, { type: "string" }, { type: "string", multiple: true, default: [] }];
const options = {
  caps: { ...word, default: "load" }, // any of load,resume,list,close,fork,steer,image,audio,embedded
  "agent-name": { ...word, default: "scripted" },
  auth: words, // advertise this auth method
  "need-auth": flag, // refuse sessions until authenticated
  modes: flag, // advertise session modes
  config: flag, // advertise the options `model` and `effort`
  models: flag, // advertise the older `models`
  "native-id": flag, // report _meta.agentSessionId
  fail: words, // METHOD CODE MESSAGE [JSON]
  hang: words, // never answer this method
  crash: words, // exit 3 on receiving this method
  script: word, // run this instead of the prompt's text
};

const args = process.argv.slice(2);
if (args.includes("--version")) console.log(process.env.AGENT_VERSION ?? "1.0.0");
else {
  // The same exit however it is stopped.
  process.on("SIGTERM", () => process.exit(0));
  process.stdout.on("error", () => process.exit(0));
  await new Agent(parseArgs({ args: [...args, ...storedLines("flags")], options, strict: false }).values).serve();
  process.exit(0);
}
