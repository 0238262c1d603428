"""The official Python client, 1.x or 2.x, with a scripted model. See `play` in support.py."""

import json
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import anyio
import mcp
from mcp import types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

IS_1X = version("mcp").startswith("1.")


def dump(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


@asynccontextmanager
async def connect(server, revision, sample, elicit):
    if isinstance(server, str):
        transport = streamable_http_client(server)
    else:
        transport = stdio_client(mcp.StdioServerParameters(command=server[0], args=server[1:]))
    sampling = {
        "sampling_callback": sample,
        "elicitation_callback": elicit,
        "sampling_capabilities": types.SamplingCapability(tools=types.SamplingToolsCapability()),
    }
    if IS_1X:
        async with transport as streams, mcp.ClientSession(*streams[:2], **sampling) as client:
            await client.initialize()
            yield client
    else:
        mode = "legacy" if revision == "2025-11-25" else "auto"
        async with mcp.Client(transport, mode=mode, **sampling) as client:
            yield client


async def main(plan):
    outcomes = []

    def next_reply(params):
        requests = outcomes[-1]["requests"]
        requests.append(dump(params))
        return plan["calls"][len(outcomes) - 1]["replies"][len(requests) - 1]

    async def elicit(_context, params):
        return types.ElicitResult.model_validate(next_reply(params))

    async def sample(_context, params):
        reply = next_reply(params)
        # The server reports no progress on a round that took under 10 ms.
        await anyio.sleep(0.015)
        if reply == "deny":
            return types.ErrorData(code=-1, message="User rejected sampling request")
        if "cancel" in reply:
            scope.cancel()
            if IS_1X:
                # It sends no cancellation by itself, and has no public way to name the request.
                cancel = types.CancelledNotificationParams(requestId=client._request_id - 1)
                notification = types.CancelledNotification(params=cancel)
                await client.send_notification(types.ClientNotification(notification))
            await anyio.sleep(0.3)
            reply = reply["cancel"]
        return types.CreateMessageResultWithTools.model_validate(reply)

    async def progress(value, _total, _message):
        outcomes[-1]["progress"].append(value)

    async with connect(plan["server"], plan["revision"], sample, elicit) as client:
        await client.list_tools()
        for call in plan["calls"]:
            outcomes.append(outcome := {"requests": [], "progress": []})
            with anyio.CancelScope() as scope:
                try:
                    name, arguments = call["name"], call["arguments"]
                    result = await client.call_tool(name, arguments, progress_callback=progress)
                    outcome["result"] = dump(result)
                except Exception as error:
                    outcome["error"] = repr(error)
            if scope.cancelled_caught:
                outcome["error"] = "cancelled"
                await anyio.sleep(0.6)
    print(json.dumps(outcomes))


anyio.run(main, json.loads(sys.argv[1]))
