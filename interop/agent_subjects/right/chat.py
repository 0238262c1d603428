"""Streamed Chat Completions, as a compatible server sends them."""

import os
import sys

from loop import SCHEMAS, Stop, ask, events, parse, serve

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in SCHEMAS.items()
]


def reply(history):
    body = {"model": "qwen3", "messages": history, "tools": TOOLS, "stream": True}
    text, calls, by_index, finish = "", [], {}, None
    for event in events(ask(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)):
        for choice in event.get("choices", []):
            finish = choice.get("finish_reason") or finish
            text += choice["delta"].get("content") or ""
            for delta in choice["delta"].get("tool_calls") or []:
                function = delta["function"]
                if delta.get("type"):
                    empty = {"name": "", "arguments": ""}
                    id = delta["id"] or f"made_{len(history)}_{len(calls)}"
                    calls.append({"id": id, "type": "function", "function": empty})
                    by_index[delta.get("index")] = calls[-1]["function"]
                so_far = by_index[delta.get("index")]
                so_far["name"] = so_far["name"] or function.get("name") or ""
                so_far["arguments"] += function.get("arguments") or ""
    if finish not in ("stop", "tool_calls") or not (text or calls):
        raise Stop(f"the reply is not whole: {finish}")
    said = {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})
    functions = [(call["id"], call["function"]) for call in calls]
    return [said], [(id, it["name"], parse(it["arguments"])) for id, it in functions], text


def results(results):
    return [{"role": "tool", "tool_call_id": id, "content": text} for id, text, _ in results]


serve(sys.modules[__name__])
