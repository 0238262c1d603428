"""with_agent_framework.py"""

from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient
from worker import TOOLS, serve

agent, sessions = Agent(OpenAIChatClient(model="gpt-5"), tools=TOOLS), {}


async def turn(session, prompt):
    if session not in sessions:
        sessions[session] = agent.create_session()
    return (await agent.run(prompt, session=sessions[session])).text


serve(turn)
