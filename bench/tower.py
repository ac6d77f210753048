"""Workloads for the tower, on SQLite and on the PostgreSQL that TOWLINE_DATABASE names."""

import http.client
import json
import os
import re
import resource
import selectors
import statistics
import subprocess
import sys
import time
import uuid
from functools import partial
from typing import Any

from sandbox import Sandbox, cpu_seconds, proc_mib
from scratch import require
from wire import BINARY, WebSocket
from workloads import Expected, Figure, Figures, Sampler, Workload

STAMP = re.compile(rb"@(\d{19})")
ENDED = b'"kind":"turn_ended"'
Json = dict[str, Any]


class Tower:
    """One replica on SQLite and two on PostgreSQL, with a user of its own."""

    def __init__(self, box: Sandbox, postgres: str | None) -> None:
        assert box.tools
        self.box, self.program = box, box.tools / "towline"
        self.database = postgres or f"sqlite:{box.root}/tower.db"
        self.replicas = [self.replica(0) for _ in range(2 if postgres else 1)]
        self.ports = [port for port, _ in self.replicas]
        self.urls = ",".join(f"http://127.0.0.1:{port}" for port in self.ports)
        self.token = self.towline("token", "create", "--user", uuid.uuid4().hex, "--database", self.database)
        self.bearer = f"Bearer {self.token}"

    def replica(self, port: int) -> tuple[int, "subprocess.Popen[bytes]"]:
        argv = [str(self.program), "tower", "--database", self.database, "--listen", f"127.0.0.1:{port}"]
        process = subprocess.Popen(argv, stderr=subprocess.PIPE, env=self.box.env)
        assert process.stderr
        return int(process.stderr.readline().rpartition(b":")[2]), process

    def towline(self, *args: str) -> str:
        return self.box.run([self.program, *args]).stdout.decode().strip()

    def fetch(self, path: str, body: Json | None = None) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.ports[0])
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, text, {"Authorization": self.bearer})
        response = connection.getresponse()
        answer = response.read()
        require(response.status < 300, f"{path}: {answer[:200]!r}")
        return answer

    def call(self, path: str, body: Json | None = None) -> Any:
        return json.loads(self.fetch(path, body))

    def join(self, agent: list[str] | None = None) -> None:
        """Makes the sandbox a real node, linked to the first replica."""
        self.box.name_agent(agent)
        self.towline("node", "join", self.urls, "--token", self.call("/api/runtime/join-tokens", {})["token"])

    def run(self, *args: str) -> str:
        return str(json.loads(self.towline("run", "--detach", "--json", *args))["towerId"])

    def attach(self, session: str, replica: int = 0) -> WebSocket:
        node = self.call("/api/runtime/nodes")[0]["id"]
        viewer = WebSocket(self.ports[replica], f"/api/runtime/nodes/{node}/agents/{session}/attach", self.bearer)
        viewer.until(b'"kind":"status"')
        return viewer

    def send(self, session: str, text: str) -> None:
        self.call(f"/api/ai/sessions/{session}/turns", {"message": text})


def percentiles(prefix: str, times: list[float]) -> Figures:
    cuts = statistics.quantiles(times, n=100)
    return {f"{prefix}p50": Figure(cuts[49]), f"{prefix}p99": Figure(cuts[98])}


def latency(count: int, postgres: str | None, box: Sandbox) -> Sampler:
    tower = Tower(box, postgres)
    tower.join()
    session = tower.run("bench")

    def watch(replica: int) -> Figures:
        viewer, times, ended = tower.attach(session, replica), [], False
        with viewer.socket:
            viewer.write(json.dumps({"kind": "prompt", "text": f"paced {count} 5000"}).encode())
            while not ended:
                viewer.read()
                arrival = time.time_ns()
                for message in viewer.arrived():
                    times += [(arrival - int(stamp)) / 1e6 for stamp in STAMP.findall(message)]
                    ended |= ENDED in message
        require(len(times) == count, f"{len(times)} of {count} chunks arrived")
        return percentiles("across-" if replica else "", times)

    return lambda: {name: figure for replica in range(len(tower.ports)) for name, figure in watch(replica).items()}


def mirror(count: int, postgres: str | None, box: Sandbox) -> Sampler:
    """A viewer is sent only what has been stored, so its last update dates the last write."""
    tower, prompt = Tower(box, postgres), f"stream {count} 64"
    tower.join()
    expected = Expected(box, prompt).updates

    def sample() -> Figures:
        session = tower.run("bench")
        viewer, start = tower.attach(session, -1), time.perf_counter()
        tower.send(session, prompt)
        messages = viewer.until(ENDED)
        wall = time.perf_counter() - start
        updates = [frame["update"] for frame in map(json.loads, messages) if "update" in frame]
        require(updates == expected, "updates are missing, changed or repeated")
        tower.call(f"/api/ai/sessions/{session}/stop", {})
        return {"rate": Figure(count / wall / 1000, "k/s")}

    return sample


def failover(postgres: str | None, box: Sandbox) -> Sampler:
    """Kills the replica that has both the node and the viewer. SQLite's only one is started again."""
    tower, desk = Tower(box, postgres), box.env | {"HOME": str(box.root / "tmp")}
    tower.join()
    login = [str(tower.program), "login", tower.urls, "--token", tower.token]
    subprocess.run(login, env=desk, check=True, capture_output=True)

    def sample() -> Figures:
        session = tower.run("bench", "paced 1000 5000")
        follow = [str(tower.program), "logs", session, "--follow", "--json"]
        with subprocess.Popen(follow, env=desk, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as viewer:
            assert viewer.stdout
            stamps: list[int] = []

            def read_until(done: Any) -> None:
                while not done():
                    require(line := viewer.stdout.readline() if viewer.stdout else b"", "the viewer left")
                    stamps.extend(map(int, STAMP.findall(line)))

            read_until(lambda: len(stamps) > 250)
            for _, process in tower.replicas[:1]:
                process.kill()
                process.wait()
            death = time.time_ns()
            if not postgres:
                tower.replicas[0] = tower.replica(tower.ports[0])
            # Live means that it has caught up: what it shows was said within the last 50 ms.
            read_until(lambda: stamps[-1] > max(death, time.time_ns() - 50_000_000))
            took = (time.time_ns() - death) / 1e6
            read_until(lambda: len(stamps) >= 1000)
            viewer.kill()
        require(stamps == sorted(set(stamps)), "updates are repeated or out of order")
        if postgres:
            # The node goes back to the first replica, for the next round.
            tower.replicas[0] = tower.replica(tower.ports[0])
            tower.replicas[1][1].kill()
            tower.replicas[1][1].wait()
            while not tower.fetch("/metrics").count(b"towline_nodes_linked 1"):
                time.sleep(0.02)
            tower.replicas[1] = tower.replica(tower.ports[1])
        return {"": Figure(took)}

    return sample


class SimulatedNode(WebSocket):
    """Speaks the link protocol, for sessions that have no agent."""

    def __init__(self, tower: Tower, name: str, sessions: int) -> None:
        token = tower.call("/api/runtime/join-tokens", {})["token"]
        made = tower.call("/api/runtime/nodes/register", {"node_name": name, "bootstrap_token": token})
        super().__init__(tower.ports[0], "/api/runtime/link", f"Bearer {made['node_token']}")
        self.ends, self.open = {f"ais_{uuid.uuid4().hex[:16]}": 0 for _ in range(sessions)}, 0
        self.ask("hello", {"secret": made["attach_secret"], "offer": {"agents": ["bench"]}})
        self.settle()
        for session in self.ends:
            self.ask("share", {"id": session, "agent": "bench", "cwd": "/", "domain": "default"})
        self.settle()

    def ask(self, method: str, params: Json) -> None:
        self.open += 1
        self.write(json.dumps({"jsonrpc": "2.0", "id": self.open, "method": method, "params": params}).encode())

    def settle(self) -> None:
        while self.open:
            self.read()
            for answer in map(json.loads, self.arrived()):
                require("result" in answer, f"the tower said {answer}")
                self.open -= 1

    def say(self, updates: list[str]) -> None:
        for session, end in self.ends.items():
            lines = "".join(f"{end + number} 0 m{update}\n" for number, update in enumerate(updates, 1))
            self.ends[session] += len(updates)
            batch = {"after": {"sequence": end, "asides": 0}, "lines": lines,
                     "end": {"sequence": self.ends[session], "asides": 0}}
            self.ask("mirror", {"session": session, "batch": batch, "settled": True})


def crowd(nodes: int, postgres: str | None, box: Sandbox) -> Sampler:
    """Ten sessions and two viewers for each node, all on one replica. Every session says something in every wave."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    updates = [json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": {"update": update}}, separators=(",", ":"))
               for update in Expected(box, "stream 20 64").updates]
    tower, fleet = Tower(box, postgres), list[SimulatedNode]()
    for number in range(nodes):
        fleet.append(SimulatedNode(tower, f"node-{number}", 10))
        if number % 100 == 99:
            for node in fleet:
                node.ask("ping", {})
    watched = [session for node in fleet for session in list(node.ends)[:2]]
    viewers = [WebSocket(tower.ports[0], f"/api/ai/sessions/{session}/follow", tower.bearer) for session in watched]
    pid, waves = tower.replicas[0][1].pid, 3

    def sample() -> Figures:
        start, cpu = time.perf_counter(), cpu_seconds(pid)
        for _ in range(waves):
            for node in fleet:
                node.say(updates)
            for node in fleet:
                node.settle()
        owed = dict.fromkeys(viewers, waves * len(updates))
        with selectors.DefaultSelector() as selector:
            for viewer in viewers:
                selector.register(viewer.socket, selectors.EVENT_READ, viewer)
            while any(owed.values()):
                require(ready := selector.select(box.timeout), "timed out")
                for key, _ in ready:
                    key.data.read()
                    owed[key.data] -= sum(message.count(b"session/update") for message in key.data.arrived())
                    require(owed[key.data] >= 0, "updates are repeated")
        rate = waves * len(updates) * 10 * nodes / (time.perf_counter() - start) / 1000
        require(f"towline_nodes_linked {nodes}\n".encode() in tower.fetch("/metrics"), "nodes were dropped")
        return {"peak": Figure(proc_mib(pid, "status", b"VmHWM:"), "MiB"),
                "rate": Figure(rate, "k/s", (cpu_seconds(pid) - cpu) * 1000)}

    return sample


def keystroke(count: int, postgres: str | None, box: Sandbox) -> Sampler:
    """From a viewer's key to its echo by a program in raw mode."""
    tower = Tower(box, postgres)
    tower.join()
    session = tower.run("custom", "--pty", "--", "sh", "-c", "stty raw -echo; echo ready; exec cat")

    def type_at(replica: int) -> Figures:
        viewer, times = tower.attach(session, replica), []
        with viewer.socket:
            for number in range(count):
                key, start = chr(0x100 + number).encode(), time.perf_counter()
                viewer.write(key, BINARY)
                viewer.until(key)
                times.append((time.perf_counter() - start) * 1000)
                time.sleep(0.01)
        return percentiles("across-" if replica else "", times)

    return lambda: {name: figure for replica in range(len(tower.ports)) for name, figure in type_at(replica).items()}


def page(prompt: str, postgres: str | None, box: Sandbox) -> Sampler:
    """Until the dashboard's page of a long session has come, with the end of its conversation."""
    tower = Tower(box, postgres)
    tower.join()
    session = tower.run("bench")
    viewer = tower.attach(session)
    for text in (prompt, "the last word"):
        tower.send(session, text)
        viewer.until(ENDED)

    def sample() -> Figures:
        start = time.perf_counter()
        html = tower.fetch(f"/sessions/{session}")
        took = (time.perf_counter() - start) * 1000
        require(b"echo: the last word" in html, "the page lacks the last reply")
        return {"": Figure(took)}

    return sample


def workloads(quick: bool) -> list[Workload]:
    chunks, nodes = (50_000, 50) if quick else (500_000, 500)
    setups = {
        "latency": partial(latency, 200 if quick else 1000),
        f"mirror-{chunks // 1000}k": partial(mirror, chunks),
        f"crowd-{nodes}": partial(crowd, nodes),
        "failover": partial(failover),
        "keystroke": partial(keystroke, 200),
        "page-text-100k": partial(page, "stream 100000 64"),
        "page-mixed-100k": partial(page, "mixed 10000"),
    }
    databases: dict[str, str | None] = {"sqlite": None}
    if postgres := os.environ.get("TOWLINE_DATABASE"):
        databases["pg"] = postgres
    else:
        print("The tower's workloads on PostgreSQL are left out; run under suites/tower/with-postgres", file=sys.stderr)
    # One round's p99 is two keys, which a single stall of the machine can make up.
    rounds = {"keystroke": 5}
    return [Workload(f"tower-{database}-{name}", partial(setup, url), program="towline", least_rounds=rounds.get(name, 1))
            for database, url in databases.items() for name, setup in setups.items()]
