"""A small agent for tests of real processes. It runs each prompt as Python.

Its arguments are the auth methods that it advertises.
"""

import json
import os
import signal
import subprocess
import sys

SCOPE = {"os": os, "signal": signal, "subprocess": subprocess, "sys": sys}


def send(**frame):
    print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)


def say(value):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": str(value)}}
    send(method="session/update", params={"sessionId": "s", "update": update})


def main():
    logins = []
    for line in sys.stdin:
        request = json.loads(line)
        method, params = request["method"], request["params"]
        result = {"sessionId": "s", "stopReason": "end_turn"}
        if method == "initialize":
            result = {"protocolVersion": 1, "authMethods": [{"id": name} for name in sys.argv[1:]]}
        elif method == "authenticate":
            logins.append(params)
        elif method == "session/prompt":
            exec(params["prompt"][0]["text"], {**SCOPE, "say": say, "logins": logins})  # noqa: S102 (the prompt is the test's script)
        if "id" in request:
            send(id=request["id"], result=result)


main()
