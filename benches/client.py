"""A scripted MCP client for `samploop serve`, on either revision."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import IO, Any

Json = dict[str, Any]

SESSION, STATELESS = "2025-11-25", "2026-07-28"
TASKS = "io.modelcontextprotocol/tasks"
NAME = {"name": "scripted", "version": "1"}


@dataclass(frozen=True)
class Run:
    """What the model does in one run. It says `beside` with each round's calls."""

    rounds: int = 1
    calls: int = 2
    beside: tuple[Json, ...] = ()
    as_task: bool = False

    def reply(self, number: int) -> Json:
        head = {"role": "assistant", "model": "scripted"}
        if number == self.rounds:
            return head | {"content": {"type": "text", "text": "5"}, "stopReason": "endTurn"}
        use = {"type": "tool_use", "name": "sum_values", "input": {"values": [2, 3]}}
        uses = [use | {"id": f"call_{number}_{call}"} for call in range(self.calls)]
        return head | {"content": [*self.beside, *uses], "stopReason": "toolUse"}


class Client:
    def __init__(self, output: IO[bytes], source: IO[bytes], revision: str) -> None:
        self.output, self.source, self.revision = output, source, revision
        self.ids = count(1)
        # Every line so far, in both directions, if that is wanted.
        self.log: list[bytes] | None = None

    def connect(self) -> None:
        if self.revision == SESSION:
            capabilities: Json = {"sampling": {"tools": {}}}
            params = {"protocolVersion": SESSION, "capabilities": capabilities, "clientInfo": NAME}
            self.request("initialize", params, iter(()))
            self.send(method="notifications/initialized")

    def play(self, run: Run) -> None:
        replies = map(run.reply, count())
        call: Json = {"name": "run_loop", "arguments": {"prompt": "Add 2 and 3."}}
        if self.revision == STATELESS:
            result = self.play_stateless(call, replies, run.as_task)
        elif run.as_task:
            task = self.request("tools/call", call | {"task": {}}, replies)["task"]
            result = self.request("tasks/result", {"taskId": task["taskId"]}, replies)
        else:
            result = self.request("tools/call", call, replies)
        if result.get("isError") or result["content"][0]["text"] != "5":
            raise RuntimeError(f"the run has no answer: {result}")

    def play_stateless(self, call: Json, replies: Iterator[Json], as_task: bool) -> Json:
        capabilities: Json = {"sampling": {"tools": {}}}
        if as_task:
            capabilities["extensions"] = {TASKS: {}}
        meta = {
            "_meta": {
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientCapabilities": capabilities,
            }
        }
        result = self.request("tools/call", call | meta, replies)
        while "content" not in result:
            responses = {key: next(replies) for key in result.get("inputRequests", ())}
            if as_task:
                task = {"taskId": result["taskId"]} | meta
                if responses:
                    self.request("tasks/update", task | {"inputResponses": responses}, replies)
                result = self.request("tasks/get", task, replies)
                result = result.get("result", result)
            else:
                retry = {"requestState": result["requestState"], "inputResponses": responses}
                result = self.request("tools/call", call | meta | retry, replies)
        return result

    def request(self, method: str, params: Json, replies: Iterator[Json]) -> Json:
        """Answers the server's own requests until the response comes."""
        self.send(id=next(self.ids), method=method, params=params)
        while "method" in (message := self.receive()):
            if "id" in message:
                self.send(id=message["id"], result=next(replies))
        if "error" in message:
            raise RuntimeError(f"{method} fails: {message['error']}")
        result: Json = message["result"]
        return result

    def send(self, **message: object) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":")).encode() + b"\n"
        self.output.write(self.logged(line))
        self.output.flush()

    def receive(self) -> Json:
        message: Json = json.loads(self.logged(self.source.readline()))
        return message

    def logged(self, line: bytes) -> bytes:
        if self.log is not None:
            self.log.append(line)
        return line
