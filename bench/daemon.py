"""Workloads for `acpxd`. Streams are taken in as bytes, and parsed once the clock has stopped."""

import http.client
import json
import selectors
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from sandbox import Sandbox, proc_mib
from scratch import require
from wire import WebSocket
from workloads import Expected, Figure, Figures, Sampler, Setup, Workload

CALLS = 21
ANSWER = b'"id":1,"result":'
Json = dict[str, Any]


class Daemon:
    def __init__(self, box: Sandbox) -> None:
        assert box.tools
        self.box, program = box, box.tools / "acpxd"
        box.name_agent()
        self.process = subprocess.Popen([program, "--http-port", "0"], stderr=subprocess.PIPE, env=box.env)
        assert self.process.stderr
        self.port = int(self.process.stderr.readline().rpartition(b":")[2])
        self.bearer = "Bearer " + box.run([program, "--print-token"]).stdout.decode().strip()

    def ask(self, verb: str, path: str, body: bytes | None = None) -> http.client.HTTPResponse:
        web = http.client.HTTPConnection("127.0.0.1", self.port, timeout=self.box.timeout)
        web.request(verb, path, body, self.headers())
        return web.getresponse()

    def headers(self) -> dict[str, str]:
        return {"Authorization": self.bearer, "Content-Type": "application/json",
                "Accept": "application/json, text/event-stream"}

    def peak(self) -> Figure:
        return Figure(proc_mib(self.process.pid, "status", b"VmHWM:"), "MiB")


def request(method: str, params: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


def turn(session: str, text: str) -> Json:
    return {"sessionId": session, "prompt": [{"type": "text", "text": text}]}


def tool(name: str, **arguments: object) -> Json:
    return {"name": name, "arguments": arguments}


class Lines:
    """JSON-RPC on a Unix socket."""

    def __init__(self, path: str) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(path)
        self.file = connection.makefile("rwb")

    def call(self, method: str, params: Json) -> Any:
        self.file.write(request(method, params) + b"\n")
        self.file.flush()
        while "method" in (frame := json.loads(self.file.readline())):
            pass
        return frame["result"]


class Link(WebSocket):
    """JSON-RPC on a WebSocket."""

    answered = False

    def send(self, method: str, params: Json) -> None:
        self.answered = False
        self.write(request(method, params))

    def take_in(self) -> bool:
        """Reads once, and says whether the answer has come whole."""
        self.read()
        self.answered |= ANSWER in self.reads[-2][-len(ANSWER):] + self.reads[-1]
        return self.answered and self.reads[-1].endswith(b"}}")

    def messages(self) -> Iterator[Json]:
        return map(json.loads, self.arrived())

    def call(self, method: str, params: Json) -> Any:
        self.send(method, params)
        while not self.take_in():
            pass
        return next(message["result"] for message in self.messages() if "result" in message)


def updates_among(messages: Iterable[Json]) -> list[Json]:
    """Those of ACP, and those in MCP's log messages."""
    told = (message.get("params", {}) for message in messages)
    return [update for params in told if (update := params.get("data", params).get("update"))]


def over_acp(daemon: Daemon) -> tuple[Link, Callable[[str], None]]:
    """A connection with a session of its own, and how to prompt that."""
    link = Link(daemon.port, "/acp", daemon.bearer)
    session = link.call("session/new", {"cwd": str(daemon.box.cwd), "mcpServers": []})["sessionId"]
    return link, lambda text: link.send("session/prompt", turn(session, text))


HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "0"}}


def new_session(daemon: Daemon) -> Json:
    return tool("newSession", agentCommand="bench", cwd=str(daemon.box.cwd), holdAgent=True)


def over_mcp(daemon: Daemon) -> tuple[Link, Callable[[str], None]]:
    link = Link(daemon.port, "/mcp", daemon.bearer)
    link.call("initialize", HELLO)
    session = link.call("tools/call", new_session(daemon))["content"][0]["text"]
    return link, lambda text: link.send("tools/call", tool("runPrompt", sessionId=session, text=text))


Opener = Callable[[Daemon], tuple[Link, Callable[[str], None]]]


def calls(box: Sandbox) -> Sampler:
    """A one-line turn through each way in, less the same turn on the owner's own socket."""
    daemon = Daemon(box)
    local = Lines(str(box.home / ".acpx/towline/daemon/socket"))
    local.call("initialize", HELLO)
    session = local.call("tools/call", new_session(daemon))["content"][0]["text"]
    [lease] = (box.home / ".acpx/queues").glob("*.lock")
    ping = tool("runPrompt", sessionId=session, text="ping")
    web = http.client.HTTPConnection("127.0.0.1", daemon.port)

    def post() -> bytes:
        web.request("POST", "/mcp", request("tools/call", ping), daemon.headers())
        return web.getresponse().read()

    def median(call: Callable[[], object]) -> float:
        times = []
        for _ in range(CALLS):
            start = time.perf_counter()
            result = call()
            times.append((time.perf_counter() - start) * 1000)
            require("end_turn" in str(result), f"the turn gave {result}")
        return statistics.median(times)

    def on_socket() -> float:
        owner = Lines(json.loads(lease.read_text())["socketPath"])
        with owner.file:
            return median(lambda: owner.call("session/prompt", turn(session, "ping")))

    def on_acp() -> float:
        link = Link(daemon.port, "/acp", daemon.bearer)
        with link.socket:
            link.call("session/resume", {"sessionId": session})
            return median(lambda: link.call("session/prompt", turn(session, "ping")))

    def sample() -> Figures:
        floor = on_socket()
        ways = {"socket": median(lambda: local.call("tools/call", ping)), "http": median(post), "acp": on_acp()}
        return {f"{way}-adds": Figure(took - floor) for way, took in ways.items()}

    return sample


def streams(open_one: Opener, count: int, prompt: str, box: Sandbox) -> Sampler:
    daemon, expected = Daemon(box), Expected(box, prompt).updates
    links = [open_one(daemon) for _ in range(count)]

    def sample() -> Figures:
        start = time.perf_counter()
        with selectors.DefaultSelector() as selector:
            for link, send in links:
                selector.register(link.socket, selectors.EVENT_READ, link)
                send(prompt)
            while selector.get_map():
                require(ready := selector.select(box.timeout), "timed out")
                for key, _ in ready:
                    if key.data.take_in():
                        selector.unregister(key.fileobj)
        wall = time.perf_counter() - start
        require(all(updates_among(link.messages()) == expected for link, _ in links), "updates are missing, changed or repeated")
        return {"rate": Figure(count * len(expected) / wall / 1000, "k/s"), "peak": daemon.peak()}

    return sample


# Sends a request, and gives the body of the answer or of the events up to it.
Exchange = Callable[[str, Json], bytes]


def by_post(daemon: Daemon) -> Exchange:
    return lambda method, params: daemon.ask("POST", "/mcp", request(method, params)).read()


def by_sse(daemon: Daemon) -> Exchange:
    events = daemon.ask("GET", "/sse")
    address = next(line for line in events if line.startswith(b"data:")).split()[1].decode()

    def exchange(method: str, params: Json) -> bytes:
        daemon.ask("POST", address, request(method, params)).read()
        reads, answered = [b""], False
        while not (answered and reads[-1].endswith(b"\n\n")):
            reads.append(events.read1())
            require(reads[-1], "the stream was closed")
            answered |= ANSWER in reads[-2][-len(ANSWER):] + reads[-1]
        return b"".join(reads)

    return exchange


def messages_in(body: bytes) -> list[Json]:
    lines = (line.removeprefix(b"data: ") for line in body.split(b"\n"))
    return [json.loads(line) for line in lines if line.startswith(b"{")]


def event_stream(way: Callable[[Daemon], Exchange], prompt: str, box: Sandbox) -> Sampler:
    daemon, expected = Daemon(box), Expected(box, prompt).updates
    exchange = way(daemon)
    exchange("initialize", HELLO)
    session = messages_in(exchange("tools/call", new_session(daemon)))[-1]["result"]["content"][0]["text"]

    def sample() -> Figures:
        start = time.perf_counter()
        body = exchange("tools/call", tool("runPrompt", sessionId=session, text=prompt))
        wall = time.perf_counter() - start
        require(updates_among(messages_in(body)) == expected, "updates are missing, changed or repeated")
        return {"rate": Figure(len(expected) / wall / 1000, "k/s"), "peak": daemon.peak()}

    return sample


def workloads(quick: bool) -> list[Workload]:
    chunks, sessions = (50_000, 20) if quick else (500_000, 200)
    setups: dict[str, Setup] = {
        "acpxd-call": calls,
        f"acpxd-acp-{chunks // 1000}k": partial(streams, over_acp, 1, f"stream {chunks} 64"),
        "acpxd-mcp-10k": partial(streams, over_mcp, 1, "stream 10000 64"),
        "acpxd-post-10k": partial(event_stream, by_post, "stream 10000 64"),
        "acpxd-sse-10k": partial(event_stream, by_sse, "stream 10000 64"),
        f"acpxd-acp-x{sessions}": partial(streams, over_acp, sessions, "stream 5000 64"),
        f"acpxd-mcp-x{sessions}": partial(streams, over_mcp, sessions, "stream 2000 64"),
    }
    return [Workload(name, setup, program="acpxd") for name, setup in setups.items()]
