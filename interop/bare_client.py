"""Compares the speed of `samploop drive server` with that of a bare scripted client.

Usage: bare_client.py SAMPLOOP SECONDS COMMAND...

COMMAND serves 2025-11-25 on stdio, with the tools of subjects/session_server.py. Each side has one
call open at a time, and neither is charged for the first start of the server.
"""

import itertools
import json
import subprocess
import sys
import time

ANSWER = {"content": {"type": "text", "text": "5"}, "stopReason": "endTurn"}


def reply(messages):
    """Two parallel calls, then one, then the answer: about what `drive` does on average."""
    calls = 2 - len(messages) // 2
    use = {"type": "tool_use", "name": "add", "input": {"a": 2, "b": 3}}
    uses = [use | {"id": f"call_{calls}_{index}"} for index in range(calls)]
    return {"content": uses, "stopReason": "toolUse"} if uses else ANSWER


def bare(command, seconds):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def send(**message):
            server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            server.stdin.flush()

        params = {"protocolVersion": "2025-11-25", "capabilities": {"sampling": {"tools": {}}}}
        params["clientInfo"] = {"name": "bare", "version": "1"}
        send(id=0, method="initialize", params=params)
        server.stdout.readline()
        send(method="notifications/initialized")
        started, requests = time.monotonic(), 0
        for runs in itertools.count(1):
            call = {"name": "ask", "arguments": {"question": "rate"}}
            send(id=runs, method="tools/call", params=call)
            while "method" in (message := json.loads(server.stdout.readline())):
                requests += 1
                result = reply(message["params"]["messages"])
                send(id=message["id"], result={"role": "assistant", "model": "bare", **result})
            assert not message["result"].get("isError"), message
            if (elapsed := time.monotonic() - started) >= seconds:
                return runs / elapsed, requests / elapsed


def drive(samploop, command, seconds):
    options = ["--for", f"{seconds}s", "--jobs", "1", "--revision", "2025-11-25", "--format=json"]
    done = subprocess.run(
        [samploop, "drive", "server", *options, "--", *command], check=True, capture_output=True
    )
    report = json.loads(done.stdout)
    return report["runs"] / seconds, report["sampling_requests"] / seconds


if __name__ == "__main__":
    samploop, seconds, *command = sys.argv[1:]
    theirs, ours = bare(command, int(seconds)), drive(samploop, command, int(seconds))
    for unit, their, our in zip(["runs", "sampling requests"], theirs, ours, strict=True):
        print(f"{unit} a second: bare {their:.0f}, drive {our:.0f} ({our / their:.0%})")
