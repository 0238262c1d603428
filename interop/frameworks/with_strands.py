"""with_strands.py [mcp], on Bedrock."""

import os
import sys

from strands import Agent, tool
from strands.hooks import BeforeModelCallEvent
from strands.tools.mcp import MCPClient
from worker import TOOLS, serve

agents, requests, tools = {}, [], [tool(it) for it in TOOLS]
if "mcp" in sys.argv:
    tools = MCPClient(url=os.environ["SAMPLOOP_TOOLS_URL"]).start().list_tools_sync()


def count(_: BeforeModelCallEvent):
    requests.append(None)
    if len(requests) > 20:
        raise RuntimeError("too many requests in one turn")


async def turn(session, prompt):
    requests.clear()
    if session not in agents:
        agents[session] = Agent(tools=tools, callback_handler=None)
        agents[session].hooks.add_callback(BeforeModelCallEvent, count)
    return await agents[session].invoke_async(prompt)


serve(turn)
