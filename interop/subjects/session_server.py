"""A correct server on `mcp` 1.x. Usage: session_server.py STYLE [PORT]

The style is how it reports errors: `flagged` with isError, `unflagged` as plain text, or `rpc` as
JSON-RPC errors. `unrelated` is faulty: its requests do not name their call.
"""

import sys

import loop
from mcp import McpError, types
from mcp.server.fastmcp import Context, FastMCP

style, *port = sys.argv[1:]
server = FastMCP("plain", log_level="CRITICAL", port=int(port[0]) if port else 0)


@server.tool()
async def ask(question: str, ctx: Context) -> str:
    messages = [{"role": "user", "content": {"type": "text", "text": question}}]
    try:
        for _ in range(loop.MAX_ROUNDS):
            reply = await ctx.session.create_message(
                [types.SamplingMessage(**message) for message in messages],
                max_tokens=200,
                tools=[types.Tool(**tool) for tool in loop.TOOLS],
                related_request_id=None if style == "unrelated" else ctx.request_context.request_id,
            )
            answer = loop.advance(messages, loop.dump(reply), style != "unflagged")
            if answer is not None:
                return f"The model says: {answer}"
        raise RuntimeError(f"I gave up after {loop.MAX_ROUNDS} rounds.")
    except Exception as error:
        if style == "unflagged":
            return str(error)
        raise


if style == "rpc":
    handlers = server._mcp_server.request_handlers
    call_tool = handlers[types.CallToolRequest]

    async def raise_errors(request):
        result = await call_tool(request)
        if result.root.isError:
            raise McpError(types.ErrorData(code=-32603, message=result.root.content[0].text))
        return result

    handlers[types.CallToolRequest] = raise_errors

server.run("streamable-http" if port else "stdio")
