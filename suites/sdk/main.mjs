// Runs every check in a sandbox of its own, and counts the results.

import { checks as clients } from "./clients.mjs";
import { checks as demo } from "./demo.mjs";
import { checks as mcp } from "./mcp.mjs";
import { checks as remote } from "./remote.mjs";
import { Sandbox } from "./sandbox.mjs";
import { checks as validator } from "./validator.mjs";

const [bin, scriptedAgent] = process.argv.slice(2);
let passed = 0;
let failed = 0;
for (const [name, check] of Object.entries({ ...validator, ...demo, ...clients, ...mcp, ...remote })) {
  const sandbox = new Sandbox(bin, scriptedAgent);
  try {
    await check(sandbox);
    passed += 1;
    console.log(`ok    ${name}`);
  } catch (error) {
    failed += 1;
    console.log(`FAIL  ${name}\n${error instanceof Error ? error.stack : error}`);
  } finally {
    await sandbox.remove();
  }
}
console.log(`${passed} passed, ${failed} failed`);
process.exitCode = failed === 0 ? 0 : 1;
