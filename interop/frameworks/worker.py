"""What the agents here share: two tools that samploop plays, and the worker's loop."""

import asyncio
import json
import os
import sys
import urllib.error
import urllib.request


def post(name, **arguments):
    url = f"{os.environ['SAMPLOOP_TOOLS_URL']}/{name}"
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(url, json.dumps(arguments).encode(), headers)
    try:
        return urllib.request.urlopen(request).read().decode()
    except urllib.error.HTTPError as error:
        raise RuntimeError(error.read().decode()) from None


async def get_weather(city: str) -> str:
    """Weather in a city."""
    return await asyncio.to_thread(post, "get_weather", city=city)


async def add(a: int, b: int) -> str:
    """Add two numbers."""
    return await asyncio.to_thread(post, "add", a=a, b=b)


TOOLS = [get_weather, add]


def serve(turn):
    """Runs `turn(session, prompt)` for each line, and cancels it when asked."""

    async def answer(session, prompt):
        try:
            end = {"answer": str(await turn(session, prompt))}
        except (Exception, asyncio.CancelledError) as error:
            end = {"error": repr(error)}
        print(json.dumps({"session": session, **end}), flush=True)

    async def main():
        tasks = {}
        while line := await asyncio.to_thread(sys.stdin.readline):
            message = json.loads(line)
            session = message["session"]
            if not message.get("cancel"):
                tasks[session] = asyncio.create_task(answer(session, message["prompt"]))
            elif session in tasks:
                tasks[session].cancel()
        await asyncio.gather(*tasks.values())

    asyncio.run(main())
