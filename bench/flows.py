"""Workloads for `acpx flow`."""

import json
import shutil
from functools import partial
from typing import Any

from sandbox import Sandbox
from scratch import require
from workloads import Figure, Figures, Sampler, Workload, timing

FLOW = """import * as flows from "acpx/flows";
const {{ acp, compute, fanOut, shell }} = flows as any;
const step = ({{ outputs }}: any) => ({{ count: (outputs.a?.count ?? 0) + 1 }});
const until = (last: number, step: any) => (...given: any[]) => {{
  const made = step(given.at(-1));
  return {{ ...made, more: made.count < last }};
}};
export default flows.defineFlow({{
  name: "bench",
  startAt: "a",
  nodes: {{ a: {node}, end: compute({{ run: () => "done" }}) }},
  edges: [{edge}],
}});
"""
ONCE = '{ from: "a", to: "end" }'
AGAIN = '{ from: "a", switch: { on: "$.more", cases: { true: "a", false: "end" } } }'


def run_flow(box: Sandbox, node: str, edge: str = ONCE) -> tuple[Figure, Any]:
    """Gives the time, and the last output of `node`."""
    (box.cwd / "bench.flow.ts").write_text(FLOW.format(node=node, edge=edge))
    result = box.acpx("--format", "json", "flow", "run", "bench.flow.ts")
    ended = json.loads(result.stdout)
    require(ended["outputs"]["end"] == "done", "the flow did not reach its end")
    with open(f"{ended['runDir']}/projections/run.json") as stored:
        require(json.load(stored)["outputs"] == ended["outputs"], "the bundle is behind")
    shutil.rmtree(ended["runDir"])
    return timing(result), ended["outputs"]["a"]


def counted(node: str, edge: str, count: int, box: Sandbox) -> Sampler:
    def sample() -> Figures:
        figure, output = run_flow(box, node, edge)
        found = len(output) if isinstance(output, list) else output["count"]
        require(found == count, f"{found} of {count} steps were taken")
        return {"": figure}

    return sample


def node_floor(box: Sandbox) -> Sampler:
    return lambda: {"": timing(box.run(["node", "-e", "0"]))}


def workloads(quick: bool) -> list[Workload]:
    steps = 100 if quick else 1000
    found = [Workload("flow-trivial", partial(counted, "compute({ run: step })", ONCE, 1), node_floor)]
    for times in (1, 10):
        many, few = steps * times, steps * times // 10
        kinds = {
            f"loop-{steps}": (f"compute({{ run: until({many}, step) }})", AGAIN, many),
            f"shell-{steps // 10}": (f'shell({{ exec: () => ({{ command: "true" }}), parse: until({few}, step) }})', AGAIN, few),
            f"fan-out-{steps}": (f"fanOut({{ items: () => Array({many}).keys(), each: compute({{ run: step }}) }})", ONCE, many),
        }
        for name, kind in kinds.items():
            # npm acpx has no fan-out, and its cost grows with the square of the steps.
            program = "acpx" if times == 1 and "fan-out" not in name else "towline"
            found.append(Workload(f"flow-{name}-{times}x", partial(counted, *kind), node_floor, program))
    return found
