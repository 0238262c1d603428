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
                call = by_index.get(delta["index"])
                if call is None or delta.get("id", call["id"]) != call["id"]:
                    function = {"name": delta["function"]["name"], "arguments": ""}
                    call = {"id": delta["id"], "type": "function", "function": function}
                    by_index[delta["index"]] = call
                    calls.append(call)
                call["function"]["arguments"] += delta["function"].get("arguments") or ""
    if finish not in ("stop", "tool_calls") or not (text or calls):
        raise Stop(f"the reply is not whole: {finish}")
    said = {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})
    functions = [(call["id"], call["function"]) for call in calls]
    return [said], [(id, it["name"], parse(it["arguments"])) for id, it in functions], text


def results(results):
    return [{"role": "tool", "tool_call_id": id, "content": text} for id, text, _ in results]


serve(sys.modules[__name__])
