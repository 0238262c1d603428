"""with_langchain.py MODEL [summarise] [retry]"""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelRetryMiddleware,
    SummarizationMiddleware,
    ToolRetryMiddleware,
)
from langgraph.checkpoint.memory import InMemorySaver
from worker import TOOLS, serve

model, middleware = sys.argv[1], []
if "summarise" in sys.argv:
    middleware = [SummarizationMiddleware(model, trigger=("messages", 8), keep=("messages", 4))]
if "retry" in sys.argv:
    middleware += [it(initial_delay=0.01) for it in (ModelRetryMiddleware, ToolRetryMiddleware)]
agent = create_agent(model, TOOLS, middleware=middleware, checkpointer=InMemorySaver())


async def turn(session, prompt):
    config = {"configurable": {"thread_id": session}, "recursion_limit": 40}
    state = await agent.ainvoke({"messages": prompt}, config)
    return state["messages"][-1].text


serve(turn)
