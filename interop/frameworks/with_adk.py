"""with_adk.py MODEL"""

import sys

from google.adk.agents import Agent, RunConfig
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part
from worker import TOOLS, serve

runner = InMemoryRunner(Agent(name="assistant", model=sys.argv[1], tools=TOOLS), app_name="app")


async def turn(session, prompt):
    key = {"user_id": "user", "session_id": session}
    if not await runner.session_service.get_session(app_name="app", **key):
        await runner.session_service.create_session(app_name="app", **key)
    message, config = Content(role="user", parts=[Part(text=prompt)]), RunConfig(max_llm_calls=20)
    events = [it async for it in runner.run_async(**key, new_message=message, run_config=config)]
    if events[-1].error_code or not events[-1].content:
        raise RuntimeError(events[-1].error_code)
    return "".join(part.text or "" for part in events[-1].content.parts or [])


serve(turn)
