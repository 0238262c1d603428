"""with_openai_agents.py [limit]"""

import sys

from agents import Agent, Runner, SessionSettings, SQLiteSession, function_tool
from worker import TOOLS, serve

agent = Agent(name="assistant", model="gpt-5", tools=[function_tool(tool) for tool in TOOLS])
settings = SessionSettings(limit=6) if "limit" in sys.argv else None
sessions = {}


async def turn(session, prompt):
    if session not in sessions:
        sessions[session] = SQLiteSession(session, session_settings=settings)
    result = Runner.run_streamed(agent, prompt, session=sessions[session])
    async for _ in result.stream_events():
        pass
    return result.final_output


serve(turn)
