"""A loop on `mcp` 2.x and 2026-07-28. Usage: stateless_server.py checks|trusts [PORT]

It is correct if it checks the client's capabilities itself, and does not trust the SDK to.
"""

import json
import sys

import loop
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

style, *port = sys.argv[1:]
server = MCPServer("stateless", log_level="CRITICAL")


@server.tool()
async def ask(question: str, ctx: Context) -> str | types.InputRequiredResult:
    sampling = ctx.client_capabilities.sampling
    if style == "checks" and (sampling is None or sampling.tools is None):
        raise RuntimeError("This tool needs a client that samples with tools.")
    first = [{"role": "user", "content": {"type": "text", "text": question}}]
    messages = json.loads(ctx.request_state) if ctx.request_state else first
    reply = (ctx.input_responses or {}).get("turn")
    if reply and (answer := loop.advance(messages, loop.dump(reply))) is not None:
        return answer
    if len(messages) > 2 * loop.MAX_ROUNDS:
        raise RuntimeError("Too many rounds.")
    params = {"messages": messages, "maxTokens": 200, "tools": loop.TOOLS}
    request = types.CreateMessageRequest(params=params)
    return types.InputRequiredResult(
        input_requests={"turn": request}, request_state=json.dumps(messages)
    )


if port:
    server.run("streamable-http", port=int(port[0]))
else:
    server.run()
