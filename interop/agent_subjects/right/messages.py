"""Streamed Anthropic Messages, with thinking."""

import os
import sys

from loop import SCHEMAS, Stop, ask, events, parse, serve

SETTINGS = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 4096,
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "tools": [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()],
    "stream": True,
}


def reply(history):
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    stream = events(ask(url, SETTINGS | {"messages": history}))
    blocks, stop = {}, None
    for event in stream:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for key, piece in event["delta"].items():
                if key != "type":
                    block[key] = block.get(key, "") + piece
        elif event["type"] == "message_delta":
            stop = event["delta"]["stop_reason"]
    content = [it for it in blocks.values() if it["type"] != "text" or it["text"].strip()]
    calls = []
    for use in (block for block in content if block["type"] == "tool_use"):
        arguments = parse(use.pop("partial_json", ""))
        use["input"] = arguments or {}
        calls.append((use["id"], use["name"], arguments))
    text = "".join(block.get("text", "") for block in content)
    if stop not in ("end_turn", "tool_use") or not (text or calls):
        raise Stop(f"the reply is not whole: {stop}")
    return [{"role": "assistant", "content": content}], calls, text


def results(results):
    content = [
        {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed}
        for id, text, failed in results
    ]
    return [{"role": "user", "content": content}]


serve(sys.modules[__name__])
