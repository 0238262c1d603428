"""An agent on the OpenAI Agents SDK: with_openai_agents.py chat_completions|responses"""

import sys

import agents
from orders import PROMPT, TOOLS

agents.set_default_openai_api(sys.argv[1])
agents.set_tracing_disabled(True)
tools = [agents.function_tool(tool) for tool in TOOLS.values()]
agent = agents.Agent(name="orders", model="gpt-4.1", tools=tools)
print(agents.Runner.run_sync(agent, PROMPT).final_output)
