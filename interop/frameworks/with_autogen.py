"""with_autogen.py [buffer]"""

import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_core.model_context import BufferedChatCompletionContext
from autogen_ext.models.openai import OpenAIChatCompletionClient
from worker import TOOLS, serve

client, agents = OpenAIChatCompletionClient(model="gpt-4.1"), {}


async def turn(session, prompt):
    if session not in agents:
        context = BufferedChatCompletionContext(buffer_size=5) if "buffer" in sys.argv else None
        agents[session] = AssistantAgent(
            "assistant", client, tools=TOOLS, model_context=context, max_tool_iterations=10
        )
    return (await agents[session].run(task=prompt)).messages[-1].to_text()


serve(turn)
