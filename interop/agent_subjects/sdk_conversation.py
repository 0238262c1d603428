"""Has the conversation of examples/agent.rs through an official SDK: sdk_conversation.py API OURS

OURS is the JSON of the request bodies that the example sent. Each must fit the SDK's own type.
"""

import json
import sys

import pydantic
from orders import PROMPT

api, ours = sys.argv[1], json.loads(sys.argv[2])
DESCRIPTIONS = {
    "lookup_order": "Give one order's current state",
    "quote_postage": "Price a parcel by weight",
}
RESULTS = {"lookup_order": ("There is no such order.", True), "quote_postage": ("325 cents", False)}


def whole(value):
    """pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(exclude_unset=True)
    return value if isinstance(value, str | int | None) else [whole(item) for item in value]


def fits(kind):
    """Whatever the type lacks is dropped, so that would show as a difference."""
    adapter = pydantic.TypeAdapter(kind)
    for body in ours:
        kept = whole(adapter.validate_python(body))
        assert kept == body, kept


if api == "anthropic":
    import anthropic

    fits(anthropic.types.message_create_params.MessageCreateParamsNonStreaming)
    tools = [
        {"name": name, "description": words, "input_schema": tool["input_schema"]}
        for (name, words), tool in zip(DESCRIPTIONS.items(), ours[0]["tools"], strict=True)
    ]
    messages = [{"role": "user", "content": [{"type": "text", "text": PROMPT}]}]
    for _ in ours:
        reply = anthropic.Anthropic().messages.create(
            model="m", max_tokens=4096, messages=messages, tools=tools, tool_choice={"type": "auto"}
        )
        results = []
        for use in (block for block in reply.content if block.type == "tool_use"):
            text, failed = RESULTS[use.name]
            result = {"tool_use_id": use.id, "content": [{"type": "text", "text": text}]}
            results.append(
                {"type": "tool_result", **result, **({"is_error": True} if failed else {})}
            )
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]
elif api == "responses":
    import openai

    fits(openai.types.responses.response_create_params.ResponseCreateParamsNonStreaming)
    tools = [
        {"type": "function", "name": name, "description": words, "strict": False}
        | {"parameters": tool["parameters"]}
        for (name, words), tool in zip(DESCRIPTIONS.items(), ours[0]["tools"], strict=True)
    ]
    items = [{"role": "user", "content": [{"type": "input_text", "text": PROMPT}]}]
    for _ in ours:
        reply = openai.OpenAI().responses.create(
            model="m",
            max_output_tokens=4096,
            input=items,
            tools=tools,
            tool_choice="auto",
            store=False,
            include=["reasoning.encrypted_content"],
        )
        items += reply.output
        for call in (item for item in reply.output if item.type == "function_call"):
            text, failed = RESULTS[call.name]
            text = f"[tool error]\n{text}" if failed else text
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": text})
else:
    import openai

    fits(openai.types.chat.completion_create_params.CompletionCreateParamsNonStreaming)
    tools = [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": words,
                "parameters": tool["function"]["parameters"],
            },
        }
        for (name, words), tool in zip(DESCRIPTIONS.items(), ours[0]["tools"], strict=True)
    ]
    messages = [{"role": "user", "content": PROMPT}]
    for _ in ours:
        reply = openai.OpenAI().chat.completions.create(
            model="m",
            max_completion_tokens=4096,
            messages=messages,
            tools=tools,
            tool_choice="auto",
        )
        messages.append(message := reply.choices[0].message)
        for call in message.tool_calls or []:
            text, failed = RESULTS[call.function.name]
            text = f"[tool error]\n{text}" if failed else text
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
