"""A careful loop's tools and turns, on plain dictionaries, for the servers here to share."""

from pydantic import BaseModel, ValidationError

MAX_ROUNDS = 6


class Add(BaseModel):
    """Add two numbers."""

    a: int
    b: int

    def run(self):
        return str(self.a + self.b)


class Weather(BaseModel):
    """Today's weather in a city."""

    city: str
    unit: str = "C"

    def run(self):
        if not self.city.isascii():
            raise LookupError(self.city)
        return f"Sunny in {self.city}, 21 {self.unit}"


MODELS = {"add": Add, "weather": Weather}
TOOLS = [
    {"name": name, "description": model.__doc__, "inputSchema": model.model_json_schema()}
    for name, model in MODELS.items()
]


def blocks(reply):
    content = reply["content"]
    return content if isinstance(content, list) else [content]


def result(use, stop_reason, flags_errors):
    failed, text = True, None
    if stop_reason in ("maxTokens", "max_tokens", "length"):
        text = "Please make that call again, in full."
    elif use["name"] not in MODELS:
        text = f"There is no {use['name']} here."
    else:
        try:
            failed, text = False, MODELS[use["name"]](**use["input"]).run()
        except (ValidationError, LookupError) as error:
            text = str(error)
    block = {"type": "tool_result", "toolUseId": use["id"]}
    block["content"] = [{"type": "text", "text": text}]
    return block | {"isError": True} if failed and flags_errors else block


def advance(messages, reply, flags_errors=True):
    """Adds a round to `messages`, or returns the answer."""
    uses = [block for block in blocks(reply) if block["type"] == "tool_use"]
    if not uses:
        return " ".join(block["text"] for block in blocks(reply) if block["type"] == "text")
    results = [result(use, reply.get("stopReason"), flags_errors) for use in uses]
    messages.append({"role": "assistant", "content": blocks(reply)})
    messages.append({"role": "user", "content": results})
    return None


def dump(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
