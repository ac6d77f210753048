"""Output of other shapes than the agent's own, through every interface, at one size and at ten times that."""

import http.client
import itertools
import json
import random
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from daemon import Daemon, over_acp, over_mcp
from flows import run_flow
from sandbox import Sandbox
from scratch import require
from tower import ENDED, Tower
from workloads import (
    Figure,
    Figures,
    Sampler,
    Workload,
    agent_alone,
    names,
    timing,
    turn,
)

Json = dict[str, Any]
Shape = Callable[[int], Iterator[Json]]
TRANSCRIPTS = Path(__file__).resolve().parent.parent / "suites/real-agents/transcripts"
LAST = "landfall"


def said(text: str) -> Json:
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}


def transcripts(times: int) -> Iterator[Json]:
    """What the real agents sent, over and over."""
    lines = [line for path in sorted(TRANSCRIPTS.glob("*.ndjson")) for line in path.read_text().splitlines()
             if '"session/update"' in line]
    calls = {}
    for number, line in zip(range(5000 * times), itertools.cycle(lines)):
        update = json.loads(re.sub(r'("toolCallId":")', rf"\g<1>{number // len(lines)}-", line))["params"]["update"]
        if "toolCallId" in update:
            calls[update["toolCallId"]] = update.get("status") in ("completed", "failed")
        yield update
    # Some were recorded from turns that were cut short, and an open call has a turn wait a second for its end.
    yield from ({"sessionUpdate": "tool_call_update", "toolCallId": call, "status": "failed"} for call in calls if not calls[call])


def tool_output(times: int) -> Iterator[Json]:
    """One command whose output trickles in, then one that prints much at once, then a diff of a long file."""
    lines = [f"\x1b[32mok\x1b[0m case_{number} ({number % 97} ms)\n" for number in range(10_000 * times)]
    begun = {"sessionUpdate": "tool_call", "title": "make test", "kind": "execute", "status": "in_progress"}
    yield begun | {"toolCallId": "slow"}
    for at in range(0, len(lines), 10):
        delta = {"terminal_output_delta": {"terminal_id": "slow", "data": "".join(lines[at:at + 10])}}
        yield {"sessionUpdate": "tool_call_update", "toolCallId": "slow", "_meta": delta}
    yield {"sessionUpdate": "tool_call_update", "toolCallId": "slow", "status": "completed"}
    whole = "".join(lines)
    yield begun | {"toolCallId": "loud", "status": "completed", "rawOutput": {"stdout": whole},
                   "content": [{"type": "content", "content": {"type": "text", "text": whole}}]}
    changed = "".join(line if number % 3 else line.upper() for number, line in enumerate(lines))
    yield begun | {"toolCallId": "edit", "title": "Edit", "kind": "edit", "status": "completed",
                   "content": [{"type": "diff", "path": "/srv/cases.txt", "oldText": whole, "newText": changed}]}


def unicode(times: int) -> Iterator[Json]:
    """One paragraph of wide, joined and right-to-left characters."""
    pieces = ["漢字仮名", "👩\u200d👩\u200d👧", "e\u0301\u0323", "مرحبا", "한글", "𝔘𝔫𝔦", "🇯🇵", "*", "`", "[", "\u2028"]
    draw = random.Random(1)
    return (said("".join(draw.choices(pieces, k=6))) for _ in range(5000 * times))


def prompt_for(shape: Shape, times: int, box: Sandbox) -> str:
    """Half of the lines are in ASCII with escapes, as Python's agents write them."""
    updates = enumerate(itertools.chain(shape(times), [said(f"\n\n{LAST}")]))
    (box.root / "updates").write_text("".join(json.dumps(u, ensure_ascii=n % 2 == 0) + "\n" for n, u in updates))
    return f"replay {box.root}/updates"


def clocked(name: str, action: Callable[[], object]) -> Figures:
    start = time.perf_counter()
    output = action()
    took = (time.perf_counter() - start) * 1000
    require(LAST.encode() in output if isinstance(output, bytes) else LAST in str(output), f"{name} lacks the end")
    return {name: Figure(took)}


def commands(shape: Shape, times: int, box: Sandbox) -> Sampler:
    prompt = prompt_for(shape, times, box)

    def sample() -> Figures:
        results = {via: turn(box, via, "text", prompt) for via in ("exec", "session")}
        require(all(LAST.encode() in result.stdout for result in results.values()), "the end is missing")
        flow, reply = run_flow(box, f"acp({{ prompt: () => {json.dumps(prompt)} }})")
        require(reply.endswith(LAST), "the flow's reply lacks its end")
        return {via: timing(result) for via, result in results.items()} | {"flow": flow}

    return sample


def acpxd(shape: Shape, times: int, box: Sandbox) -> Sampler:
    prompt, daemon = prompt_for(shape, times, box), Daemon(box)
    ways = {"acp": over_acp(daemon), "mcp": over_mcp(daemon)}

    def through(way: str) -> bytes:
        link, send = ways[way]
        send(prompt)
        while not link.take_in():
            pass
        data, link.reads = b"".join(link.reads), [b""]
        return data

    return lambda: clocked("acp", partial(through, "acp")) | clocked("mcp", partial(through, "mcp"))


def history(tower: Tower, session: str, name: str) -> Figures:
    """Reads an ended session in each way."""
    tower.call(f"/api/ai/sessions/{session}/stop", {})

    def stream() -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", tower.ports[0])
        connection.request("GET", f"/api/ai/sessions/{session}/stream", headers={"Authorization": tower.bearer})
        return connection.getresponse().read()

    def printed(*args: str) -> bytes:
        return tower.box.run([tower.program, *args]).stdout

    start = time.perf_counter()
    require(tower.call(f"/api/ai/sessions/{session}/runs?limit=1000"), "no run is listed")
    return ({"rest": Figure((time.perf_counter() - start) * 1000)} | clocked("sse", stream)
            | clocked("page", partial(tower.fetch, f"/sessions/{session}"))
            | clocked("logs", partial(printed, "logs", name))
            | clocked("markdown", partial(printed, "logs", name, "--markdown"))
            | clocked("search", partial(printed, "search", LAST)))


def views(prompts: Callable[[Sandbox], list[str]], box: Sandbox) -> Sampler:
    tower, texts = Tower(box, None), prompts(box)
    tower.join()

    def sample() -> Figures:
        name = next(names)
        session = tower.run("bench", "--name", name)
        viewer = tower.attach(session)

        def live() -> bytes:
            for text in texts:
                tower.send(session, text)
                viewer.reads = [b""]
                while ENDED not in b"".join(viewer.reads[-2:]):
                    viewer.read()
            return b"".join(viewer.reads[-8:])

        with viewer.socket:
            return clocked("attach", live) | history(tower, session, name)

    return sample


def floor(rows: str, shape: Shape, times: int, box: Sandbox) -> Sampler:
    prompt = prompt_for(shape, times, box)
    return lambda: dict.fromkeys(rows.split(), timing(agent_alone(box, prompt)))


def one_turn(shape: Shape, times: int, box: Sandbox) -> list[str]:
    return [prompt_for(shape, times, box)]


def short_turns(count: int, _: Sandbox) -> list[str]:
    return [f"{LAST} {number}" for number in range(count)]


def workloads(quick: bool) -> list[Workload]:
    found = []
    for times in (1,) if quick else (1, 10):
        for shape in (transcripts, tool_output, unicode):
            name = f"{shape.__name__.replace('_', '-')}-{times}x"
            found += [
                Workload(f"shape-acpx-{name}", partial(commands, shape, times),
                         partial(floor, "exec session flow", shape, times), "acpx" if times == 1 else "towline"),
                Workload(f"shape-acpxd-{name}", partial(acpxd, shape, times), partial(floor, "acp mcp", shape, times), "acpxd"),
                Workload(f"shape-views-{name}", partial(views, partial(one_turn, shape, times)),
                         partial(floor, "attach sse page logs markdown search", shape, times), "towline"),
            ]
        found.append(Workload(f"shape-views-turns-{times}x", partial(views, partial(short_turns, 10 * times)), program="towline"))
    return found
