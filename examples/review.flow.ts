// Claude and Codex review the uncommitted change at once. You then choose whether Claude acts on it.
//
//   acpx flow run examples/review.flow.ts
//   acpx --approve-all flow resume RUN --input-json '{"fix": true}'

import { acp, checkpoint, compute, defineFlow, fanOut, shell, type FlowNodeContext } from "acpx/flows";

type Reviews = Record<"claude" | "codex", string>;

const ask = ({ outputs }: FlowNodeContext): string => `Review this change. List real faults only, worst first.\n\n${outputs.diff}`;

export default defineFlow({
  name: "review",
  startAt: "diff",
  nodes: {
    diff: shell({ exec: () => ({ command: "git", args: ["diff", "HEAD"] }), parse: ({ stdout }) => stdout }),
    reviews: fanOut({
      branches: {
        // The handle lets `fix` carry on this conversation.
        claude: acp({ profile: "claude", session: { handle: "author" }, prompt: ask, retries: 1 }),
        codex: acp({ profile: "codex", prompt: ask, retries: 1 }),
      },
    }),
    choose: checkpoint({ summary: 'Read the reviews, then resume with {"fix": true} or {"fix": false}' }),
    fix: acp({
      profile: "claude",
      session: { handle: "author" },
      prompt: ({ outputs }) => `Another reviewer wrote this. Fix what either of you found.\n\n${(outputs.reviews as Reviews).codex}`,
    }),
    leave: compute({ run: () => "left as it is" }),
  },
  edges: [
    { from: "diff", switch: { on: "$result.output", cases: { "": "leave" }, otherwise: "reviews" } },
    { from: "reviews", to: "choose" },
    { from: "choose", switch: { on: "$.fix", cases: { true: "fix", false: "leave" } } },
  ],
});
