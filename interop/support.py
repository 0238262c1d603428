"""What the tests share. `run` sets the environment that it reads."""

import contextlib
import functools
import json
import os
import re
import select
import socket
import socketserver
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import jsonschema
import pytest

HERE = Path(__file__).parent
SAMPLOOP = os.environ["SAMPLOOP"]
SESSION, STATELESS = "2025-11-25", "2026-07-28"


def python(environment):
    """The interpreter that has requirements/ENVIRONMENT.txt."""
    return str(Path(os.environ["SAMPLOOP_ENVS"], environment, "bin", "python"))


def example(name):
    return str(Path(os.environ["SAMPLOOP_TARGET"], "examples", name))


def spec():
    """The specification's files. The test is skipped without them."""
    folder = Path(os.environ["SAMPLOOP_SPEC"])
    if not folder.is_dir():
        pytest.skip(f"NOT CHECKED: the MCP specification is not at {folder}; set SAMPLOOP_SPEC")
    return folder


@functools.cache
def validator(revision, definition):
    schema = json.loads((spec() / revision / "schema.json").read_text())
    return jsonschema.Draft202012Validator({**schema, "$ref": f"#/$defs/{definition}"})


def text(words):
    content = {"type": "text", "text": words}
    return {"role": "assistant", "model": "scripted", "content": content, "stopReason": "endTurn"}


def uses(*calls):
    """A reply that uses each (tool, input)."""
    content = [
        {"type": "tool_use", "id": f"{name}-{index}", "name": name, "input": arguments}
        for index, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "model": "scripted", "content": content, "stopReason": "toolUse"}


def results(params):
    """The results that end a request's history: each one's text, after `!` if it is an error."""
    return [
        ("!" if result.get("isError") else "") + result["content"][-1]["text"]
        for result in params["messages"][-1]["content"]
    ]


def play(client, server, revision, calls):
    """Has an official client make `calls` to `server`, which is a URL or a command.

    A call has a `name`, `arguments` and the model's `replies`. In place of a reply, "deny" refuses
    the request, and `{"cancel": REPLY}` cancels the call and then replies all the same. The
    user's answers to forms stand among the replies. Returns for each call the `requests` that the
    model and the user got, the `progress`, and the `result` or `error`.
    """
    if client == "typescript":
        command = ["node", HERE / "clients/typescript.js"]
    else:
        command = [python(client), HERE / "clients/python.py"]
    plan = json.dumps({"server": server, "revision": revision, "calls": calls})
    done = subprocess.run([*command, plan], capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextlib.contextmanager
def serve_http(*arguments):
    """The URL of `samploop serve` on a free loopback port."""
    command = [SAMPLOOP, "serve", "--http", "0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stderr.readline().split()[-1]
        finally:
            server.terminate()
    assert server.returncode == 0


@contextlib.contextmanager
def tap(url, messages):
    """A URL that leads to `url`. Afterwards `messages` has what the server sent, as it sent it."""
    target, streams = urlsplit(url), []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            streams.append(sent := bytearray())
            far = socket.create_connection((target.hostname, target.port))
            with far, contextlib.suppress(OSError):
                while True:
                    source = select.select([self.request, far], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        break
                    if source is far:
                        sent += data
                    (self.request if source is far else far).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{relay.server_address[1]}{target.path}"
        finally:
            relay.shutdown()
    # A message is a whole body or a whole event, so no HTTP framing falls inside one.
    for stream in map(bytearray.decode, streams):
        starts = re.finditer(r"(?<=\r\n\r\n)\{|(?<=data: )\{", stream)
        messages += [json.JSONDecoder().raw_decode(stream, at.start())[0] for at in starts]
