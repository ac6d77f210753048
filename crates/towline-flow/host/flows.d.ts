// The types of `acpx/flows`. `acpx flow types > acpx-flows.d.ts` puts them in a project.
declare module "acpx/flows" {
  type Later<T> = T | Promise<T>;
  type Callback<T> = (context: FlowNodeContext) => Later<T>;
  type Fields<Node> = Omit<Node, "nodeType">;
  type Outcome = "ok" | "failed" | "timed_out" | "cancelled";
  type Artifact = Record<"path" | "mediaType" | "sha256", string> & { bytes: number };

  export interface FlowDefinition {
    name: string;
    startAt: string;
    nodes: Record<string, FlowNodeDefinition>;
    edges: FlowEdge[];
    run?: FlowRunDefinition;
    permissions?: FlowPermissionRequirements;
    /** The run fails before it would take more. */
    maxSteps?: number;
  }

  export interface FlowRunDefinition<Input = unknown> {
    title?: string | ((about: { input: Input; flowName: string; flowPath?: string }) => Later<string | undefined>);
  }

  export interface FlowPermissionRequirements {
    requiredMode: "deny-all" | "approve-reads" | "approve-all";
    /** The mode must be given on the command line. */
    requireExplicitGrant?: boolean;
    reason?: string;
  }

  /** `on` is `$.a.b` or `$output.a.b` in the output, or `$result.a` in the result. `otherwise` catches no failure. */
  export type FlowEdge = { from: string } & ({ to: string } | { switch: { on: string; cases: Record<string, string>; otherwise?: string } });

  export interface FlowNodeContext<Input = unknown> {
    input: Input;
    /** Each node's last output. */
    outputs: Record<string, unknown>;
    results: Record<string, FlowNodeResult>;
    state: FlowRunState;
    services: Record<string, unknown>;
    /** Aborts when the step fails, times out or is interrupted. */
    signal?: AbortSignal;
    /** In an action's `run`. */
    runShell?: (command: FlowShellExecution) => Promise<FlowShellResult>;
    /** These two are in a fan-out's `each`. */
    item?: unknown;
    index?: number;
  }

  export interface FlowNodeCommon {
    /** 0 is no limit. */
    timeoutMs?: number;
    heartbeatMs?: number;
    statusDetail?: string;
    /** Further attempts after a failure or a timeout. */
    retries?: number;
    /** Before the first of them. It doubles, up to a minute. */
    retryDelayMs?: number;
  }

  export interface ComputeNodeDefinition extends FlowNodeCommon {
    nodeType: "compute";
    run: Callback<unknown>;
  }

  export interface FunctionActionNodeDefinition extends FlowNodeCommon {
    nodeType: "action";
    run: Callback<unknown>;
  }

  export interface ShellActionNodeDefinition extends FlowNodeCommon {
    nodeType: "action";
    exec: Callback<ShellActionExecution>;
    parse?: (result: ShellActionResult, context: FlowNodeContext) => unknown;
  }

  export interface AcpNodeDefinition extends FlowNodeCommon {
    nodeType: "acp";
    /** Text, or ACP's content blocks. */
    prompt: Callback<string | { type: string; [field: string]: unknown }[]>;
    parse?: (text: string, context: FlowNodeContext) => unknown;
    /** The agent's name. */
    profile?: string;
    model?: string;
    cwd?: string | Callback<string | undefined>;
    session?: { handle?: string; isolated?: boolean };
  }

  export interface CheckpointNodeDefinition extends FlowNodeCommon {
    nodeType: "checkpoint";
    summary?: string;
    run?: Callback<unknown>;
  }

  /** It has either `branches`, and outputs an object; or `items` and `each`, and outputs an array. */
  export interface FanOutNodeDefinition extends FlowNodeCommon {
    nodeType: "fanOut";
    branches?: Record<string, BranchDefinition>;
    items?: Callback<Iterable<unknown>>;
    each?: BranchDefinition;
    /** By default 4. */
    concurrency?: number;
    /** A failure stops nothing, and each part is `{outcome, output}` or `{outcome, error}`. */
    settle?: boolean;
  }

  export type ActionNodeDefinition = FunctionActionNodeDefinition | ShellActionNodeDefinition;
  export type BranchDefinition = AcpNodeDefinition | ActionNodeDefinition | ComputeNodeDefinition;
  export type FlowNodeDefinition = BranchDefinition | CheckpointNodeDefinition | FanOutNodeDefinition;

  export interface DecisionDefinition<Choice extends string> extends Omit<AcpNodeDefinition, "nodeType" | "prompt" | "parse"> {
    question: string | Callback<string>;
    choices: readonly Choice[];
    /** By default `route`. */
    field?: string;
  }

  export interface FlowShellExecution {
    command: string;
    args?: string[];
    /** `true` is `/bin/sh`. */
    shell?: boolean | string;
    cwd?: string;
    env?: Record<string, string>;
    stdin?: string;
    timeoutMs?: number;
    maxBufferBytes?: number;
  }

  export interface ShellActionExecution extends FlowShellExecution {
    allowNonZeroExit?: boolean;
  }

  export interface ShellActionResult extends Record<"command" | "cwd" | "stdout" | "stderr" | "combinedOutput", string> {
    args: string[];
    exitCode: number | null;
    signal: string | null;
    durationMs: number;
  }

  export interface FlowShellResult extends ShellActionResult {
    timedOut: boolean;
  }

  interface Attempted extends Record<"attemptId" | "nodeId" | "startedAt" | "finishedAt", string> {
    nodeType: FlowNodeDefinition["nodeType"];
    outcome: Outcome;
    output?: unknown;
    error?: string;
  }

  export interface FlowNodeResult extends Attempted {
    durationMs: number;
  }

  export interface FlowStepRecord extends Attempted {
    promptText: string | null;
    rawText: string | null;
    session: FlowSessionBinding | null;
    agent: ResolvedFlowAgent | null;
    trace?: Partial<Record<`${"prompt" | "rawResponse" | "stdout" | "stderr" | "output"}Artifact`, Artifact>> & {
      sessionId?: string;
      outputInline?: unknown;
      conversation?: { sessionId: string } & Record<"messageStart" | "messageEnd" | "eventStartSeq" | "eventEndSeq", number>;
      action?: { actionType: "shell" | "function" } & Partial<Omit<ShellActionResult, "stdout" | "stderr" | "combinedOutput">>;
    };
  }

  export interface ResolvedFlowAgent extends Record<"agentName" | "agentCommand" | "cwd", string> {
    agentArgv?: string[];
  }

  export interface FlowSessionBinding extends ResolvedFlowAgent, Record<"key" | "handle" | "bundleId" | "name" | "acpxRecordId" | "acpSessionId", string> {
    profile?: string;
    agentSessionId?: string;
  }

  type Sometimes = "runTitle" | "flowPath" | "finishedAt" | "statusDetail" | "waitingOn" | "error" | "lastHeartbeatAt";
  type Current = `current${"Node" | "AttemptId" | "NodeType" | "NodeStartedAt"}`;

  export interface FlowRunState extends Record<"runId" | "flowName" | "startedAt" | "updatedAt", string>, Partial<Record<Sometimes | Current, string>> {
    status: "running" | "waiting" | "completed" | "failed" | "timed_out";
    input: unknown;
    outputs: Record<string, unknown>;
    results: Record<string, FlowNodeResult>;
    steps: FlowStepRecord[];
    sessionBindings: Record<string, FlowSessionBinding>;
  }

  export interface FlowRunResult {
    runDir: string;
    state: FlowRunState;
  }

  export type JsonObjectParseMode = "strict" | "fenced" | "compat";

  export function defineFlow<Flow extends FlowDefinition>(flow: Flow): Flow;
  export function compute(fields: Fields<ComputeNodeDefinition>): ComputeNodeDefinition;
  export function action(fields: Fields<FunctionActionNodeDefinition>): FunctionActionNodeDefinition;
  export function action(fields: Fields<ShellActionNodeDefinition>): ShellActionNodeDefinition;
  export function shell(fields: Fields<ShellActionNodeDefinition>): ShellActionNodeDefinition;
  export function acp(fields: Fields<AcpNodeDefinition>): AcpNodeDefinition;
  export function checkpoint(fields?: Fields<CheckpointNodeDefinition>): CheckpointNodeDefinition;
  export function fanOut(fields: Fields<FanOutNodeDefinition>): FanOutNodeDefinition;
  export function decision<Choice extends string>(fields: DecisionDefinition<Choice>): AcpNodeDefinition;
  export function decisionEdge<Choice extends string>(fields: { from: string; choices: readonly Choice[]; field?: string; cases: Record<Choice, string> }): FlowEdge;
  /** Tries the whole text; then, unless `strict`, its first fenced block; then, if `compat`, each object or array in it. */
  export function parseJsonObject(text: string, options?: { mode?: JsonObjectParseMode }): unknown;
  export function parseStrictJsonObject(text: string): unknown;
  export function extractJsonObject(text: string): unknown;
  export function flowRunsBaseDir(home?: string): string;
}
