// Shows that the validation can fail.

import assert from "node:assert/strict";

import { validate } from "./schema.mjs";

/** @type {import("./sandbox.mjs").Checks} */
export const checks = {
  "the validator refuses frames that break their method's definition"() {
    const asked = [{ id: 1, method: "session/request_permission" }];
    for (const frame of [
      { id: 0, method: "session/new", params: { cwd: "/" } },
      { id: 0, method: "session/invented", params: {} },
      { id: 0, method: "session/cancel", params: { sessionId: "s" } },
      { id: 1, result: { outcome: { outcome: "selected" } } },
      { id: 1, error: { code: -32603 } },
      { id: 2, result: { outcome: { outcome: "cancelled" } } },
    ]) {
      const validating = () => validate("client", [{ jsonrpc: "2.0", ...frame }], asked);
      assert.throws(validating, assert.AssertionError, JSON.stringify(frame));
    }
  },
};
