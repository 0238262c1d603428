"""with_agno.py MODEL [retry]"""

import sys

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from worker import TOOLS, serve

agent = Agent(
    model=sys.argv[1], tools=TOOLS, db=InMemoryDb(), add_history_to_context=True, telemetry=False
)
if "retry" in sys.argv:
    agent.retries, agent.delay_between_retries = 2, 0


async def turn(session, prompt):
    output = await agent.arun(prompt, session_id=session)
    if output.status != "COMPLETED":
        raise RuntimeError(output.content)
    return output.content


serve(turn)
