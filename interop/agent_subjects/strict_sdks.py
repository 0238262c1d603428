"""Talks through both official SDKs, plain and streamed, with validation on: strict_sdks.py LOG

It appends a line to LOG for each response. One that an SDK cannot read is logged as `invalid`.
"""

import sys

import anthropic
import openai
from orders import PROMPT, SCHEMAS

STRICT = {"_strict_response_validation": True, "max_retries": 0}
claude, gpt = anthropic.Anthropic(**STRICT), openai.OpenAI(**STRICT)


def anthropic_round(messages, streamed):
    tools = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
    request = {"model": "claude", "max_tokens": 99, "messages": messages, "tools": tools}
    if streamed:
        with claude.messages.stream(**request) as stream:
            reply = stream.get_final_message()
    else:
        reply = claude.messages.create(**request)
    results = [
        {"type": "tool_result", "tool_use_id": use.id, "content": "No.", "is_error": True}
        for use in reply.content
        if use.type == "tool_use"
    ]
    messages.append({"role": "assistant", "content": reply.content})
    messages.append({"role": "user", "content": results or "Go on."})
    return reply.stop_reason


def openai_round(messages, streamed):
    tools = [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in SCHEMAS.items()
    ]
    request = {"model": "gpt-4.1", "messages": messages, "tools": tools}
    if streamed:
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        usage = {"include_usage": True}
        for chunk in gpt.chat.completions.create(**request, stream=True, stream_options=usage):
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    else:
        reply = gpt.chat.completions.create(**request)
    assert reply.usage.total_tokens > 0
    message = reply.choices[0].message
    messages.append(
        message.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True)
    )
    for call in message.tool_calls or []:
        messages.append({"role": "tool", "tool_call_id": call.id, "content": "No."})
    return reply.choices[0].finish_reason


with open(sys.argv[1], "a", buffering=1) as log:
    for name, play in [("anthropic", anthropic_round), ("openai", openai_round)]:
        for streamed in (False, True):
            messages = [{"role": "user", "content": PROMPT}]
            for _ in range(15):
                del messages[1:]
                for _ in range(2):
                    try:
                        outcome = play(messages, streamed)
                    except (anthropic.APIStatusError, openai.APIStatusError) as error:
                        outcome = "error" if "Try again." in str(error.body) else f"invalid {error}"
                    except Exception as error:
                        outcome = f"invalid {error!r}"
                    print(name, "streamed" if streamed else "plain", outcome, file=log)
