"""One conversation on each official SDK, with its validation on.

`ask` returns what the SDK made of the reply, as its text and its calls. It then answers every call
and sends the reply back as the SDK's documentation does.
"""

import json

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import botocore.validate
import openai
from google import genai

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
STRICT = {"_strict_response_validation": True, "max_retries": 0, "api_key": "none"}


class Chat:
    errors = openai.OpenAIError

    def __init__(self, url, model):
        self.client, self.model = openai.OpenAI(base_url=f"{url}/v1", **STRICT), model

    def begin(self):
        self.messages = [{"role": "user", "content": "Go."}]

    def ask(self, streamed):
        tools = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]
        request = {"model": self.model, "messages": self.messages, "tools": tools}
        create = self.client.chat.completions.create
        if streamed:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in create(**request, stream=True, stream_options={"include_usage": True}):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = create(**request)
        assert reply.usage.total_tokens > 0
        message = reply.choices[0].message
        calls = message.tool_calls or []
        self.messages.append(message.model_dump(exclude_none=True))
        self.messages += [{"role": "tool", "tool_call_id": it.id, "content": "3"} for it in calls]
        return message.content or "", [(it.function.name, it.function.arguments) for it in calls]

    def chunks(self):
        """The SDK's accumulator fails on some servers' streams, but it has to read each chunk."""
        request = {"model": self.model, "messages": self.messages, "stream": True}
        return list(self.client.chat.completions.create(**request))


class Responses(Chat):
    def __init__(self, url, model, state="items"):
        super().__init__(url, model)
        self.state = state

    def begin(self):
        self.items, self.stored = [{"role": "user", "content": "Go."}], {}
        if self.state == "conversation":
            self.stored = {"conversation": self.client.conversations.create().id}
        elif self.state == "items":
            self.stored = {"store": False}

    def ask(self, streamed):
        tools = [{"type": "function", "name": "look", "parameters": SCHEMA, "strict": False}]
        request = {"model": self.model, "input": self.items, "tools": tools, **self.stored}
        request["reasoning"] = {"summary": "auto"}
        if streamed:
            with self.client.responses.stream(**request) as stream:
                reply = list(stream)[-1].response
            if reply.error:
                raise openai.OpenAIError(reply.error.message)
        else:
            reply = self.client.responses.create(**request)
        calls = [item for item in reply.output if item.type == "function_call"]
        self.items = self.items + reply.output if self.state == "items" else []
        self.items += [
            {"type": "function_call_output", "call_id": it.call_id, "output": "3"} for it in calls
        ]
        if self.state == "previous":
            self.stored = {"previous_response_id": self.client.responses.retrieve(reply.id).id}
        elif self.state == "conversation":
            listed = self.client.conversations.items.list(self.stored["conversation"], limit=2)
            assert {item.id for item in listed} >= {item.id for item in reply.output}
        return reply.output_text, [(it.name, it.arguments) for it in calls]


class Anthropic:
    errors = anthropic.APIError

    def __init__(self, url, model, threads=False):
        self.client = anthropic.Anthropic(base_url=url, **STRICT)
        self.model, self.threads = model, threads

    def begin(self):
        self.messages = [{"role": "user", "content": "Go."}]
        self.setup = {"tools": [{"name": "look", "input_schema": SCHEMA}]}
        if self.threads:
            self.setup["thread"] = {"type": "create"}

    def ask(self, streamed):
        api = self.client.beta.messages if self.threads else self.client.messages
        request = {"model": self.model, "max_tokens": 99, "messages": self.messages, **self.setup}
        if streamed:
            with api.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = api.create(**request)
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": it.id, "content": "3"} for it in calls]
        if self.threads:
            self.messages = []
            self.setup = {"thread": {"type": "continue", "previous_message_id": reply.id}}
        elif reply.content:
            self.messages.append({"role": "assistant", "content": reply.content})
        self.messages.append({"role": "user", "content": results or "Go on."})
        text = "".join(block.text for block in reply.content if block.type == "text")
        return text, [(it.name, json.dumps(it.input)) for it in calls]


class Gemini:
    errors = genai.errors.APIError

    def __init__(self, url, model):
        self.client = genai.Client(api_key="none", http_options={"base_url": url})
        self.model = model

    def begin(self):
        self.contents = [{"role": "user", "parts": [{"text": "Go."}]}]

    def ask(self, streamed):
        config = {
            "tools": [{"function_declarations": [{"name": "look", "parameters": SCHEMA}]}],
            "thinking_config": {"include_thoughts": True},
        }
        request = {"model": self.model, "contents": self.contents, "config": config}
        models = self.client.models
        if streamed:
            chunks = list(models.generate_content_stream(**request))
        else:
            chunks = [models.generate_content(**request)]
        assert chunks[-1].candidates[0].finish_reason and chunks[-1].usage_metadata
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts or []]
        calls = [part.function_call for part in parts if part.function_call]
        answers = [{"id": it.id, "name": it.name, "response": {"output": 3}} for it in calls]
        answers = [{"function_response": answer} for answer in answers]
        self.contents += [{"role": "model", "parts": parts}] if parts else []
        self.contents.append({"role": "user", "parts": answers or [{"text": "Go on."}]})
        text = "".join(part.text or "" for part in parts if not part.thought)
        return text, [(it.name, json.dumps(it.args or {})) for it in calls]


class Bedrock:
    errors = botocore.exceptions.ClientError

    def __init__(self, url, model):
        self.model = model
        self.client = boto3.client(
            "bedrock-runtime",
            endpoint_url=url,
            region_name="us-east-1",
            aws_access_key_id="none",
            aws_secret_access_key="none",
            config=botocore.config.Config(retries={"total_max_attempts": 1}),
        )

    def begin(self):
        self.messages = [{"role": "user", "content": [{"text": "Go."}]}]

    def ask(self, streamed):
        tools = {"tools": [{"toolSpec": {"name": "look", "inputSchema": {"json": SCHEMA}}}]}
        request = {"modelId": self.model, "messages": self.messages, "toolConfig": tools}
        if streamed:
            content = self.assemble(self.client.converse_stream(**request)["stream"])
        else:
            reply = self.client.converse(**request)
            del reply["ResponseMetadata"]
            botocore.validate.validate_parameters(reply, self.shape("Converse"))
            content = reply["output"]["message"]["content"]
        calls = [block["toolUse"] for block in content if "toolUse" in block]
        results = [{"toolUseId": it["toolUseId"], "content": [{"text": "3"}]} for it in calls]
        results = [{"toolResult": result} for result in results]
        self.messages += [{"role": "assistant", "content": content}] if content else []
        self.messages.append({"role": "user", "content": results or [{"text": "Go on."}]})
        text = "".join(block.get("text", "") for block in content)
        return text, [(it["name"], json.dumps(it["input"])) for it in calls]

    def shape(self, operation):
        return self.client.meta.service_model.operation_model(operation).output_shape

    def assemble(self, events):
        """boto3 neither checks a stream against its own model nor puts it together."""
        blocks, written = {}, {}
        for event in events:
            botocore.validate.validate_parameters({"stream": event}, self.shape("ConverseStream"))
            [fields] = event.values()
            index, delta = fields.get("contentBlockIndex"), fields.get("delta", {})
            if "start" in fields:
                blocks[index], written[index] = fields["start"], ""
            elif "toolUse" in delta:
                written[index] += delta["toolUse"]["input"]
            elif "text" in delta:
                blocks.setdefault(index, {"text": ""})["text"] += delta["text"]
            elif delta:
                empty = {"reasoningContent": {"reasoningText": {"text": "", "signature": ""}}}
                shown = blocks.setdefault(index, empty)["reasoningContent"]["reasoningText"]
                for key, piece in delta["reasoningContent"].items():
                    shown[key] += piece
        for index, text in written.items():
            blocks[index]["toolUse"]["input"] = json.loads(text) if text.endswith("}") else {}
        return list(blocks.values())
