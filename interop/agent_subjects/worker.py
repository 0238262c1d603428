import json
import sys

from orders import TOOLS
from pydantic_ai import Agent

agent, histories = Agent("openai:gpt-5", tools=list(TOOLS.values())), {}
for turn in map(json.loads, sys.stdin):
    session = turn["session"]
    try:
        result = agent.run_sync(turn["prompt"], message_history=histories.get(session))
        histories[session], end = result.all_messages(), {"answer": result.output}
    except Exception as error:
        end = {"error": repr(error)}
    print(json.dumps({"session": session, **end}), flush=True)
