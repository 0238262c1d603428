"""with_llama_index.py"""

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI
from worker import TOOLS, serve

agent, contexts = FunctionAgent(tools=TOOLS, llm=OpenAI("gpt-4.1")), {}


async def turn(session, prompt):
    if session not in contexts:
        contexts[session] = Context(agent)
    return await agent.run(prompt, ctx=contexts[session])


serve(turn)
