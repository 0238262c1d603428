"""Puts every kind of response before one SDK: read_everything.py PLAYED_PROVIDER NAME

It fails if the SDK reads anything but what was sent, or if its next request is found at fault.
"""

import contextlib
import http.server
import json
import subprocess
import sys
import threading
import warnings

from clients import Anthropic, Bedrock, Chat, Gemini, Responses

CLIENTS = {
    "chat": lambda url: Chat(url, "gpt-4.1"),
    "chat-compatible": lambda url: Chat(url, "qwen3"),
    "chat-deepseek": lambda url: Chat(url, "deepseek-reasoner"),
    "chat-gemini": lambda url: Chat(url, "gemini-3-pro"),
    "responses": lambda url: Responses(url, "gpt-5"),
    "responses-previous": lambda url: Responses(url, "gpt-5", "previous"),
    "responses-conversation": lambda url: Responses(url, "gpt-5", "conversation"),
    "anthropic": lambda url: Anthropic(url, "claude-opus-5"),
    "anthropic-thread": lambda url: Anthropic(url, "claude-opus-5", threads=True),
    "gemini-2": lambda url: Gemini(url, "gemini-2.5-flash"),
    "gemini-3": lambda url: Gemini(url, "gemini-3-pro"),
    "bedrock-claude": lambda url: Bedrock(url, "us.anthropic.claude-opus-5-v1:0"),
    "bedrock-nova": lambda url: Bedrock(url, "us.amazon.nova-pro-v1:0"),
}
THOUGHT, TEXT = {"reasoning": "Two cities."}, {"text": 'Zürich, "Rome"\n\ndata: 🦀'}
ONE, TWO = (
    {"call": {"id": id, "name": "look", "arguments": arguments}}
    for id, arguments in [("call_1", '{"city":"Zürich 🦀"}'), ("call_2", "{}")]
)
BUSY = [THOUGHT, TEXT, ONE, {"reasoning": ""}, TWO]
QUIRKS = ["empty-deltas", "blank-text", "empty-content", "interleaved", "whole-calls"]
QUIRKS += ["no-arguments", "sloppy-ids"]
MISREAD_QUIRKS = ["index-from-one", "same-index", "repeated-name"]
REPLIES = [
    *({"blocks": blocks} for blocks in [[], [TEXT], [THOUGHT, TEXT], [ONE], BUSY]),
    *({"blocks": BUSY, "delivery": {"piece": 1, "quirks": [quirk]}} for quirk in QUIRKS),
    *({"blocks": [THOUGHT, last], "stop": "max-tokens"} for last in [TEXT, ONE]),
    {"blocks": [ONE], "stop": "end-turn", "input_tokens": 900_000},
    {"blocks": [TEXT], "stop": "refusal"},
]
FAILURES = {"rate-limit": 429, "overloaded": 5, "server": 5, "context-overflow": 400}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        exchange = {"method": self.command, "path": self.path, "body": body, **server.next}
        print(json.dumps(exchange), file=provider.stdin, flush=True)
        response = json.loads(provider.stdout.readline())
        if response["sent"]:
            server.last = response
        self.send_response(response["status"])
        for name, value in response["headers"]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(bytes.fromhex("".join(response["frames"])))

    do_GET = do_POST

    def log_message(self, *_):
        pass


def parsed(arguments):
    """SDKs differ on what they keep of arguments that were cut off."""
    with contextlib.suppress(ValueError):
        return json.loads(arguments or "{}")
    return {}


def check_reply(reply, streamed):
    client.begin()
    server.next = {"reply": reply}
    text, calls = client.ask(streamed)
    sent = server.last["sent"]["blocks"]
    sent_calls = [block["call"] for block in sent if "call" in block]
    assert text.rstrip("\n") == "".join(block.get("text", "") for block in sent).rstrip("\n"), text
    expected = [(call["name"], parsed(call["arguments"])) for call in sent_calls]
    assert [(name, parsed(arguments)) for name, arguments in calls] == expected, calls
    server.next = {"reply": {"blocks": [TEXT]}}
    client.ask(streamed)
    assert not server.last["problems"], server.last["problems"]


def error_of(answer, streamed):
    client.begin()
    server.next = answer
    try:
        client.ask(streamed)
    except client.errors as error:
        return error
    raise AssertionError(f"the SDK raises no error for {answer}")


warnings.simplefilter("error", UserWarning)
with (
    subprocess.Popen(
        sys.argv[1], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as provider,
    http.server.HTTPServer(("127.0.0.1", 0), Handler) as server,
):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client, server.next = CLIENTS[sys.argv[2]](f"http://127.0.0.1:{server.server_port}"), {}
    for streamed in (False, True):
        for reply in REPLIES:
            print("streamed" if streamed else "whole", reply)
            check_reply(reply, streamed)
        for failure, status in FAILURES.items():
            error = error_of({"failure": failure}, streamed)
            assert str(server.last["status"]).startswith(str(status)), error
    for percent in (0, 50, 100):
        delivery = {"break_off": {"percent": percent, "error": True}}
        error_of({"reply": {"blocks": BUSY, "delivery": delivery}}, streamed=True)
    for quirk in MISREAD_QUIRKS if type(client) is Chat else []:
        server.next = {"reply": {"blocks": BUSY, "delivery": {"quirks": [quirk]}}}
        assert client.chunks()[-1].choices[0].finish_reason == "tool_calls"
