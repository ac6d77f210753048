"""Workloads for `towline`: many stored sessions, many live ones, and many viewers."""

import json
import subprocess
import time
from functools import partial
from typing import Any

from sandbox import Result, Sandbox, cpu_seconds, proc_mib
from scratch import require
from workloads import Expected, Figure, Figures, Sampler, Setup, Workload, timing

IDLE_SECONDS = 10


def towline(box: Sandbox, *args: str) -> Result:
    assert box.tools
    return box.run([box.tools / "towline", *args])


def listing(box: Sandbox, *args: str) -> tuple[Figure, Any]:
    result = towline(box, *args, "--json")
    return timing(result), json.loads(result.stdout)


def supervised(box: Sandbox, *args: str) -> str:
    return towline(box, "run", str(box.agent), "--detach", *args).stdout.decode().strip()


def stored(count: int, megabytes: int, box: Sandbox) -> Sampler:
    """Copies of one real session's record and journal. The oldest alone has the word looked for."""
    box.acpx("sessions", "new", "--name", "original")
    folder = box.home / ".acpx" / "sessions"
    [record] = folder.glob("*.json")
    journal = record.with_suffix(".stream.ndjson")
    box.acpx("prompt", "-s", "original", "the word is WORD")
    while journal.stat().st_size * count < megabytes * 10**6:
        box.acpx("prompt", "-s", "original", "mixed 10")
    box.kill_all()
    texts = {".json": record.read_text(), ".stream.ndjson": journal.read_text()}
    for number in range(count - 1):
        for ending, text in texts.items():
            copy = text.replace(record.stem, f"copy-{number}").replace("original", f"s{number}")
            if number == 0:
                copy = copy.replace("WORD", "Spinnaker").replace('_at": "2', '_at": "1')
            (folder / f"copy-{number}{ending}").write_text(copy)
    first: Figures = {}

    def sample() -> Figures:
        ps, rows = listing(box, "ps")
        require(len(rows) == count, f"{len(rows)} of {count} sessions are listed")
        rare, hits = listing(box, "search", "spinnaker")
        require([hit["session"] for hit in hits] == ["copy-0"] * 2, f"wrong matches: {hits}")
        common, hits = listing(box, "search", "src/m7.rs")
        require(len(hits) == 100, f"{len(hits)} matches of a common word")
        usage, rows = listing(box, "usage")
        require(rows[0]["turns"] % count == 0, "turns are missing")
        first.setdefault("first-ps", ps)
        first.setdefault("first-search", rare)
        return {"ps": ps, "search": rare, "search-common": common, "usage": usage} | first

    return sample


def live(count: int, box: Sandbox) -> Sampler:
    for _ in range(count):
        supervised(box, "ping")

    def sample() -> Figures:
        time.sleep(1)
        clients = box.client_pids()
        before = sum(map(cpu_seconds, clients))
        time.sleep(IDLE_SECONDS)
        busy = (sum(map(cpu_seconds, clients)) - before) / IDLE_SECONDS
        memory = sum(proc_mib(pid, "smaps_rollup", b"Pss:") for pid in clients)
        ps, rows = listing(box, "ps")
        require([row["state"] for row in rows] == ["idle"] * count, "some are not idle")
        return {"memory": Figure(memory / count, "MiB"), "cpu": Figure(busy * 100, "%"), "ps": ps}

    return sample


def viewers(count: int, prompt: str, box: Sandbox) -> Sampler:
    expected = Expected(box, prompt).message.decode()

    def sample() -> Figures:
        assert box.tools
        session = supervised(box, "ping")
        argv = [str(box.tools / "towline"), "logs", session, "--follow", "--json"]
        paths = [box.root / f"viewer-{number}" for number in range(count)]
        watching = []
        for path in paths:
            with path.open("wb") as output:
                watching.append(subprocess.Popen(argv, stdout=output, env=box.env))
        while not all(b'"ended"' in path.read_bytes() for path in paths):
            time.sleep(0.05)
        start = time.perf_counter()
        towline(box, "send", session, prompt)
        towline(box, "wait", session)
        towline(box, "stop", session)
        require(not any(viewer.wait(box.timeout) for viewer in watching), "a viewer failed")
        wall = time.perf_counter() - start
        for path in paths:
            events = map(json.loads, path.read_bytes().splitlines())
            seen = "".join(event["text"] for event in events if event["type"] == "reply")
            require(seen == "echo: ping" + expected, "updates are missing, changed or repeated")
        return {"": Figure(wall * 1000)}

    return sample


def commands(box: Sandbox) -> Sampler:
    def sample() -> Figures:
        started = towline(box, "run", str(box.agent), "--detach")
        session = started.stdout.decode().strip()
        figures = {"run": timing(started), "send": timing(towline(box, "send", session, "ping"))}
        require(towline(box, "wait", session).stdout == b"echo: ping\n", "wrong reply")
        towline(box, "send", session, "mixed 2000")
        towline(box, "wait", session)
        logs = towline(box, "logs", session)
        require(logs.stdout.count(b"Read src/") == 2000, "tool calls are missing")
        return figures | {"logs-2000": timing(logs), "stop": timing(towline(box, "stop", session))}

    return sample


def workloads(quick: bool) -> list[Workload]:
    sessions, megabytes, running = (500, 100, 20) if quick else (5_000, 1_000, 200)
    watching, chunks = (10, 10_000) if quick else (100, 100_000)
    setups: dict[str, Setup] = {
        "towline": commands,
        f"fleet-{sessions}": partial(stored, sessions, megabytes),
        f"live-{running}": partial(live, running),
        f"viewers-{watching}-{chunks // 1000}k": partial(viewers, watching, f"stream {chunks} 64"),
    }
    # Filling the store can use up the time, and the first round has no caches.
    rounds = {f"fleet-{sessions}": 5}
    return [Workload(name, setup, program="towline", least_rounds=rounds.get(name, 1)) for name, setup in setups.items()]
