"""An agent on the standard library alone: plain.py MODEL [BUG]

drop      a call that fails gets no result
first     only the first call of a reply gets one
hang      a tool never returns
"""

import json
import os
import sys
import threading
import urllib.request

from orders import PROMPT, SCHEMAS, TOOLS

model, bug = [*sys.argv[1:], None][:2]
tools = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in SCHEMAS.items()
]
messages = [{"role": "user", "content": PROMPT}]

for _ in range(12):
    body = json.dumps({"model": model, "messages": messages, "tools": tools}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as reply:
        message = json.load(reply)["choices"][0]["message"]
    messages.append(message)
    if not message.get("tool_calls"):
        break
    if bug == "hang":
        threading.Event().wait()
    for call in message["tool_calls"][: 1 if bug == "first" else None]:
        try:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
        except Exception as error:
            if bug == "drop":
                continue
            result = repr(error)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
