"""An agent at pydantic-ai's defaults: with_pydantic_ai.py MODEL"""

import sys

from orders import PROMPT, TOOLS
from pydantic_ai import Agent

print(Agent(sys.argv[1], tools=list(TOOLS.values())).run_sync(PROMPT).output)
