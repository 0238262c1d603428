"""OpenAI Responses from a model that reasons, with nothing stored."""

import json
import os
import sys

from loop import SCHEMAS, Stop, ask, parse, serve

SETTINGS = {
    "model": "gpt-5",
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "tools": [
        {"type": "function", "name": name, "parameters": schema, "strict": False}
        for name, schema in SCHEMAS.items()
    ],
}


def reply(history):
    url = os.environ["OPENAI_BASE_URL"] + "/responses"
    response = json.loads(ask(url, SETTINGS | {"input": history}))
    output = response["output"]
    calls = [
        (item["call_id"], item["name"], parse(item["arguments"]))
        for item in output
        if item["type"] == "function_call"
    ]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    text = "".join(part.get("text", "") for part in parts)
    if response["status"] != "completed" or not (text or calls):
        raise Stop(f"the reply is not whole: {response['status']}")
    return output, calls, text


def results(results):
    return [
        {"type": "function_call_output", "call_id": id, "output": text} for id, text, _ in results
    ]


serve(sys.modules[__name__])
