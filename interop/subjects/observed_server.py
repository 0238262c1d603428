"""A loop whose tool has SAMPLOOP_TOOLS_URL as its body. Usage: observed_server.py [BUG]

It speaks 2025-11-25 without an SDK, and never sets isError. It is correct without a BUG.
"""

import contextlib
import itertools
import json
import os
import sys
import urllib.request

BUG = "".join(sys.argv[1:])
SCHEMA = {"type": "object", "properties": {"room": {"type": "string"}}, "required": ["room"]}
TOOLS = [{"name": "book", "inputSchema": SCHEMA}]
ids = itertools.count()
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Cancelled(Exception):
    pass


class Unavailable(Exception):
    pass


def text(words):
    return [{"type": "text", "text": words}]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def read():
    """The next message that is no ping."""
    while (message := json.loads(sys.stdin.readline() or sys.exit())).get("method") == "ping":
        send(id=message["id"], result={})
    return message


def book(arguments):
    body = json.dumps({"nights": 1, **arguments}).encode()
    try:
        return opener.open(os.environ["SAMPLOOP_TOOLS_URL"] + "/book", body).read().decode()
    except OSError:
        return "No luck."


def run(use, is_cut_off):
    is_valid = "room" in use["input"] or BUG == "runs-invalid"
    if use["name"] != "book" or is_cut_off or not is_valid:
        return "Once more, please."
    return book(use["input"])


def uses_in(reply):
    content = reply["content"] if isinstance(reply["content"], list) else [reply["content"]]
    return content, [block for block in content if block["type"] == "tool_use"]


def sample(messages, call):
    own, is_cancelled = f"s{next(ids)}", False
    params = {"messages": messages, "maxTokens": 99, "tools": TOOLS}
    send(id=own, method="sampling/createMessage", params=params)
    while (message := read()).get("id") != own:
        is_cancelled |= message.get("params", {}).get("requestId") == call
    if is_cancelled:
        if BUG == "runs-after-cancel":
            [run(use, False) for use in uses_in(message["result"])[1]]
        raise Cancelled
    if "unavailable." in message.get("error", {}).get("message", ""):
        raise Unavailable
    return message["result"]


def loop(call):
    messages = [{"role": "user", "content": text("Book a room.")}]
    for _ in range(5):
        reply = sample(messages, call)
        content, uses = uses_in(reply)
        if not uses:
            return content[0]["text"]
        assert len({use["id"] for use in uses} - {""}) == len(uses)
        is_cut_off = reply.get("stopReason") == "maxTokens"
        results = [run(use, is_cut_off) for use in uses]
        if BUG == "repeats-siblings" and "No luck." in results:
            results = [run(use, is_cut_off) for use in uses]
        if BUG == "swaps-results":
            results.reverse()
        if BUG == "keeps-only-the-first":
            content, uses, results = uses[:1], uses[:1], results[:1]
        blocks = [
            {"type": "tool_result", "toolUseId": use["id"], "content": text(result)}
            for use, result in zip(uses, results, strict=True)
        ]
        messages += [{"role": "assistant", "content": content}, {"role": "user", "content": blocks}]
    raise RuntimeError("too many rounds")


def answer(call):
    if BUG == "starts-again":
        with contextlib.suppress(Unavailable):
            return loop(call)
    return loop(call)


while True:
    request = read()
    method, own = request.get("method"), request.get("id")
    if method == "initialize":
        can_sample = "tools" in request["params"]["capabilities"].get("sampling", {})
        send(id=own, result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
    elif method == "tools/list":
        send(id=own, result={"tools": [{"name": "plan", "inputSchema": {"type": "object"}}]})
    elif method == "tools/call":
        try:
            assert can_sample
            send(id=own, result={"content": text(answer(own))})
        except Cancelled:
            pass
        except Exception:
            send(id=own, error={"code": -32603, "message": "There is no answer."})
    elif method and own is not None:
        send(id=own, error={"code": -32601, "message": "Method not found"})
