"""Long conversations, in the forms in which people have saved them."""

import json
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

PROSE = "Order 1042 left the depot on Monday and should arrive within three working days. " * 10
URL = "https://api.openai.com/v1/chat/completions"
TOOL = {"name": "look_up", "parameters": {"type": "object"}}


def request(rounds: int) -> str:
    """The body of a request to Chat Completions."""
    messages: list[Json] = [{"role": "user", "content": "Where is it?"}]
    for number in range(rounds):
        function = {"name": "look_up", "arguments": "{}"}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": PROSE})
    tools = [{"type": "function", "function": TOOL}]
    return json.dumps({"model": "gpt-4o", "messages": messages, "tools": tools})


def bodies(requests: int) -> Iterator[str]:
    return (request(number % 20) for number in range(requests))


def har(requests: int) -> str:
    def entry(body: str) -> Json:
        sent = {"mimeType": "application/json", "text": body}
        request = {"method": "POST", "url": URL, "headers": [], "postData": sent}
        return {"request": request, "response": {"status": 200, "headers": []}}

    return json.dumps({"log": {"version": "1.2", "entries": list(map(entry, bodies(requests)))}})


def cassette(requests: int) -> str:
    entries = (
        f"- request:\n    body: '{body}'\n    method: POST\n    uri: {URL}\n"
        "  response:\n    status:\n      code: 200\n"
        for body in bodies(requests)
    )
    return f"interactions:\n{''.join(entries)}version: 1\n"


def session(rounds: int) -> str:
    """As Claude Code saves it."""
    messages: list[Json] = [{"role": "user", "content": "Where is it?"}]
    for number in range(rounds):
        use = {"type": "tool_use", "id": f"toolu_{number}", "name": "look_up", "input": {}}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": PROSE}
        messages.append({"role": "assistant", "id": f"msg_{number}", "content": [use]})
        messages.append({"role": "user", "content": [result]})
    messages.append(
        {"role": "assistant", "id": "msg", "content": [{"type": "text", "text": "Here"}]}
    )
    lines = (
        {
            "parentUuid": f"u{number - 1}" if number else None,
            "isSidechain": False,
            "sessionId": "s",
            "type": message["role"],
            "message": message,
            "uuid": f"u{number}",
        }
        for number, message in enumerate(messages)
    )
    return "".join(json.dumps(line) + "\n" for line in lines)
