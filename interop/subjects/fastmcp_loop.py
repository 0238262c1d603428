"""FastMCP's own loop, with nothing added."""

from fastmcp import Context, FastMCP

server = FastMCP("fastmcp-loop")


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool
async def ask(question: str, ctx: Context) -> str:
    answer = await ctx.sample(question, tools=[add])
    return answer.text or ""


server.run(show_banner=False, log_level="CRITICAL")
