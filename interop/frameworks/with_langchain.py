"""with_langchain.py MODEL [summarise]"""

import sys

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from worker import TOOLS, serve

model, middleware = sys.argv[1], []
if "summarise" in sys.argv:
    middleware = [SummarizationMiddleware(model, trigger=("messages", 8), keep=("messages", 4))]
agent = create_agent(model, TOOLS, middleware=middleware, checkpointer=InMemorySaver())


async def turn(session, prompt):
    config = {"configurable": {"thread_id": session}, "recursion_limit": 40}
    state = await agent.ainvoke({"messages": prompt}, config)
    return state["messages"][-1].text


serve(turn)
