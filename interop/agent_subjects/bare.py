"""A worker that does next to nothing, to measure what samploop itself costs."""

import http.client
import json
import os
import sys
import urllib.parse

URL = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": "note", "parameters": SCHEMA}}]

connection = http.client.HTTPConnection(URL.netloc)


def turn(history: list[dict]) -> dict[str, str]:
    for _ in range(10):
        body = json.dumps({"model": "gpt-4.1", "messages": history, "tools": TOOLS})
        connection.request("POST", f"{URL.path}/chat/completions", body.encode())
        reply = json.load(connection.getresponse())
        said = reply["choices"][0]["message"] if "choices" in reply else {}
        calls = said.get("tool_calls") or []
        if not calls and not said.get("content"):
            return {"error": "no reply"}
        history.append(said)
        history += [{"role": "tool", "tool_call_id": it["id"], "content": "Noted."} for it in calls]
        if not calls:
            return {"answer": said["content"]}
    return {"error": "too many rounds"}


histories: dict[str, list[dict]] = {}
for message in map(json.loads, sys.stdin):
    history = histories.setdefault(message["session"], [])
    history.append({"role": "user", "content": message["prompt"]})
    print(json.dumps({"session": message["session"], **turn(history)}), flush=True)
