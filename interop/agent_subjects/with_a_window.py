"""A worker on the OpenAI Agents SDK whose own filter keeps the last few items, pairs or not."""

import json
import sys

import agents
from agents.run import ModelInputData
from orders import TOOLS


def last_five(call):
    return ModelInputData(call.model_data.input[-5:], call.model_data.instructions)


agents.set_tracing_disabled(True)
tools = [agents.function_tool(tool) for tool in TOOLS.values()]
agent = agents.Agent(name="orders", model="gpt-4.1", tools=tools)
config = agents.RunConfig(call_model_input_filter=last_five)
for turn in map(json.loads, sys.stdin):
    try:
        end = {
            "answer": agents.Runner.run_sync(agent, turn["prompt"], run_config=config).final_output
        }
    except Exception as error:
        end = {"error": repr(error)}
    print(json.dumps({"session": turn["session"], **end}), flush=True)
