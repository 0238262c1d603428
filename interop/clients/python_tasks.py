"""The official Python client 1.x, with tasks.

Arguments: the address of the example `slow_report` or the URL of `samploop serve`, and a scenario's
name. It prints what it saw, as JSON.
"""

import json
import sys
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any

import anyio
import mcp
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import types
from mcp.client.experimental.task_handlers import ExperimentalTaskHandlers
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

warnings.simplefilter("ignore", DeprecationWarning)
IS_HTTP = sys.argv[1].startswith("http")
CALL = ("run_loop", {"prompt": "Add them."}) if IS_HTTP else ("report", {"quarter": 3})
TOOL, INPUT = ("sum_values", {"values": [100, 200]}) if IS_HTTP else ("sales", {"quarter": 3})
WIRE: list[Any] = []


class Host:
    """A model whose replies outlive a connection. One that is held is not ready until released."""

    def __init__(self, *, holds_first: bool = False) -> None:
        self.replies: dict[str, types.CreateMessageResultWithTools] = {}
        self.held = {"task-0"} if holds_first else set()
        self.polled = anyio.Event()
        self.fetched: list[str] = []
        self.cancelled: list[str] = []

    async def sample(self, _: Any, params: types.CreateMessageRequestParams) -> Any:
        if len(params.messages) == 1:
            content = {"type": "tool_use", "id": "a", "name": TOOL, "input": INPUT}
        else:
            content = {"type": "text", "text": params.messages[-1].content[0].content[-1].text}
        reply = types.CreateMessageResultWithTools(role="assistant", model="m", content=content)
        self.replies[f"task-{len(self.replies)}"] = reply
        return reply

    def state(self, task_id: str, status: str) -> dict[str, Any]:
        times = dict.fromkeys(["createdAt", "lastUpdatedAt"], datetime.now(UTC))
        return {"taskId": task_id, "status": status, "ttl": 60_000, "pollInterval": 20, **times}

    async def create(self, context: Any, params: Any, _: Any) -> types.CreateTaskResult:
        await self.sample(context, params)
        return types.CreateTaskResult(task=self.state(list(self.replies)[-1], "working"))

    async def get(self, _: Any, params: Any) -> types.GetTaskResult:
        self.polled.set()
        status = "working" if params.taskId in self.held else "completed"
        return types.GetTaskResult(**self.state(params.taskId, status))

    async def result(self, _: Any, params: Any) -> Any:
        if params.taskId in self.held:
            return types.ErrorData(code=types.INVALID_PARAMS, message="There is no result yet.")
        self.fetched.append(params.taskId)
        reply = self.replies[params.taskId]
        return types.GetTaskPayloadResult(**reply.model_dump(by_alias=True, exclude_none=True))

    async def cancel(self, _: Any, params: Any) -> types.CancelTaskResult:
        self.cancelled.append(params.taskId)
        return types.CancelTaskResult(**self.state(params.taskId, "cancelled"))

    def handlers(self) -> ExperimentalTaskHandlers:
        return ExperimentalTaskHandlers(
            augmented_sampling=self.create,
            get_task=self.get,
            get_task_result=self.result,
            cancel_task=self.cancel,
        )


@asynccontextmanager
async def socket_client(address: str) -> AsyncIterator[tuple[Any, Any]]:
    """The SDK has no transport for a socket, so this passes its messages as lines."""
    name, port = address.split(":")
    to_session, incoming = anyio.create_memory_object_stream[Any](16)
    outgoing, from_session = anyio.create_memory_object_stream[SessionMessage](16)
    async with await anyio.connect_tcp(name, int(port)) as socket, anyio.create_task_group() as io:

        async def read() -> None:
            lines = BufferedByteReceiveStream(socket)
            while line := await lines.receive_until(b"\n", 1 << 20):
                WIRE.append(json.loads(line))
                message = types.JSONRPCMessage.model_validate_json(line)
                await to_session.send(SessionMessage(message))

        async def write() -> None:
            async for sent in from_session:
                line = sent.message.model_dump_json(by_alias=True, exclude_none=True)
                WIRE.append(json.loads(line))
                await socket.send(f"{line}\n".encode())

        io.start_soon(read)
        io.start_soon(write)
        yield incoming, outgoing
        io.cancel_scope.cancel()


@asynccontextmanager
async def connect(host: Host, *, defers: bool) -> AsyncIterator[mcp.ClientSession]:
    transport = streamable_http_client if IS_HTTP else socket_client
    settings = {
        "sampling_callback": host.sample,
        "sampling_capabilities": types.SamplingCapability(tools=types.SamplingToolsCapability()),
        "experimental_task_handlers": host.handlers() if defers else None,
    }
    async with (
        transport(sys.argv[1]) as streams,
        mcp.ClientSession(*streams[:2], **settings) as client,
    ):
        await client.initialize()
        yield client


async def sampling_tasks(host: Host) -> types.CallToolResult:
    async with connect(host, defers=True) as client:
        return await client.call_tool(*CALL)


async def call_as_task(host: Host) -> types.CallToolResult:
    async with connect(host, defers=False) as client:
        [tool] = (await client.list_tools()).tools
        assert tool.execution.taskSupport == "optional"
        task_id = (await client.experimental.call_tool_as_task(*CALL)).task.taskId
        statuses = [state.status async for state in client.experimental.poll_task(task_id)]
        assert statuses[-1] == "completed"
        return await client.experimental.get_task_result(task_id, types.CallToolResult)


async def start_and_hold(host: Host, client: mcp.ClientSession) -> str:
    task_id = (await client.experimental.call_tool_as_task(*CALL)).task.taskId
    await client.experimental.get_task(task_id)
    await host.polled.wait()
    return task_id


async def lost_connection(host: Host) -> types.CallToolResult:
    async with connect(host, defers=True) as client:
        task_id = await start_and_hold(host, client)
    host.held.clear()
    async with connect(host, defers=True) as client:
        return await client.experimental.get_task_result(task_id, types.CallToolResult)


async def cancelled(host: Host) -> types.CallToolResult:
    async with connect(host, defers=True) as client:
        task_id = await start_and_hold(host, client)
        assert (await client.experimental.cancel_task(task_id)).status == "cancelled"
        return await client.experimental.get_task_result(task_id, types.CallToolResult)


async def main() -> None:
    scenarios = {
        it.__name__: it for it in [sampling_tasks, call_as_task, lost_connection, cancelled]
    }
    scenario = scenarios[sys.argv[2]]
    host = Host(holds_first=scenario in (lost_connection, cancelled))
    result = await scenario(host)
    seen = {"text": result.content[0].text, "sampled": len(host.replies), "fetched": host.fetched}
    print(json.dumps({**seen, "cancelled": host.cancelled, "wire": WIRE}))


anyio.run(main)
