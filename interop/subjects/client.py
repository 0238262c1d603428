"""The official Python client, 1.x or 2.x, with a canned model.

Usage: client.py URL|COMMAND tools|no-tools
"""

import contextlib
import sys

import anyio
import mcp
from mcp import types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

server, declared = sys.argv[1:]


async def sample(_context, _params):
    content = types.TextContent(type="text", text="5")
    return types.CreateMessageResult(role="assistant", model="canned", content=content)


async def main():
    if server.startswith("http"):
        transport = streamable_http_client(server)
    else:
        transport = stdio_client(mcp.StdioServerParameters(command=server))
    options = {"sampling_callback": sample}
    if declared == "tools":
        tools = types.SamplingToolsCapability()
        options["sampling_capabilities"] = types.SamplingCapability(tools=tools)
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        if hasattr(mcp, "Client"):
            client = await enter(mcp.Client(transport, **options))
        else:
            client = await enter(mcp.ClientSession(*(await enter(transport))[:2], **options))
            await client.initialize()
        for _ in range(1000):
            with contextlib.suppress(Exception):
                await client.call_tool("run_loop", {})


anyio.run(main)
