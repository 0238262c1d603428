"""with_pydantic_ai.py MODEL"""

import sys

from pydantic_ai import Agent
from worker import TOOLS, serve

agent, histories = Agent(sys.argv[1], tools=TOOLS), {}


async def ignore(_, events):
    async for _ in events:
        pass


async def turn(session, prompt):
    history = histories.get(session)
    result = await agent.run(prompt, message_history=history, event_stream_handler=ignore)
    histories[session] = result.all_messages()
    return result.output


serve(turn)
