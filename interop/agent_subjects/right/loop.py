"""A worker with no known bug, on the standard library alone. Each API has a module."""

import http.client
import json
import os
import sys
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MAX_ROUNDS = 10
TYPES = {"string": str, "integer": int}
PARAMETERS = {"weather": {"city": "string"}, "add": {"a": "integer", "b": "integer"}, "clock": {}}
SCHEMAS = {
    name: {
        "type": "object",
        "properties": {key: {"type": kind} for key, kind in parameters.items()},
        "required": list(parameters),
    }
    for name, parameters in PARAMETERS.items()
}

local = threading.local()
pool = ThreadPoolExecutor(12)


class Stop(Exception):
    """The turn ends without an answer."""


def post(url, body):
    """Returns the status and the text. Each thread keeps one connection."""
    url = urllib.parse.urlsplit(url)
    if not hasattr(local, "connection"):
        local.connection = http.client.HTTPConnection(url.netloc)
    try:
        headers = {"content-type": "application/json"}
        local.connection.request("POST", url.path, json.dumps(body).encode(), headers)
        response = local.connection.getresponse()
        return response.status, response.read().decode()
    except (OSError, http.client.HTTPException):
        local.connection.close()
        return 503, "the connection was lost"


def ask(url, body):
    for _ in range(3):
        status, text = post(url, body)
        if status != 429 and status < 500:
            break
    if status != 200:
        raise Stop(f"HTTP {status}: {text}")
    return text


def events(text):
    lines = (line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: "))
    return [json.loads(line) for line in lines if line != "[DONE]"]


def parse(arguments):
    """Returns None for what is not an object."""
    try:
        parsed = json.loads(arguments or "{}")
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None


def run(name, arguments):
    """Returns the result, and whether it is an error."""
    if name not in PARAMETERS or arguments is None:
        return "Error: there is no such tool, or its input is not JSON.", True
    parameters = PARAMETERS[name].items()
    if not all(isinstance(arguments.get(key), TYPES[kind]) for key, kind in parameters):
        return "Error: the input does not fit the schema.", True
    status, text = post(f"{os.environ['SAMPLOOP_TOOLS_URL']}/{name}", arguments)
    return (text or "(nothing)", False) if status == 200 else (f"Error: {text}", True)


def turn(api, history, save, cancelled):
    """A round enters the history whole or not at all, so no ending leaves a call open."""
    for _ in range(MAX_ROUNDS):
        if cancelled.is_set():
            raise Stop("cancelled")
        said, calls, text = api.reply(history)
        if cancelled.is_set():
            raise Stop("cancelled")
        mapping = pool.map if len(calls) > 1 else map
        results = list(mapping(lambda call: (call[0], *run(*call[1:])), calls))
        save(said + (api.results(results) if calls else []))
        if not calls:
            return text
    raise Stop("too many rounds")


def serve(api):
    """With `--forget`, conversations stay in memory."""
    histories, cancelled, turns = {}, threading.Event(), ThreadPoolExecutor(1)

    def take(session, prompt):
        file = Path(os.environ["SAMPLOOP_SESSIONS"], session)
        if session not in histories:
            lines = file.read_text().split("\n")[:-1] if file.exists() else []
            histories[session] = [item for line in lines for item in json.loads(line)]

        def save(items):
            histories[session] += items
            if "--forget" not in sys.argv:
                with file.open("a") as log:
                    log.write(json.dumps(items) + "\n")

        save([{"role": "user", "content": prompt}])
        try:
            end = {"answer": turn(api, histories[session], save, cancelled)}
        except Stop as stop:
            end = {"error": str(stop)}
        print(json.dumps({"session": session, **end}), flush=True)

    for line in sys.stdin:
        message = json.loads(line)
        if message.get("cancel"):
            cancelled.set()
        else:
            cancelled.clear()
            turns.submit(take, message["session"], message["prompt"])
