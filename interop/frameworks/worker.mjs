// What the agents here share: two tools that samploop plays, and the worker's loop.
/* global fetch */
import { createInterface } from "node:readline";
import { z } from "zod";

const post = (name) => async (input) => {
  const response = await fetch(`${process.env.SAMPLOOP_TOOLS_URL}/${name}`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(input),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return text;
};

export const tools = [
  ["get_weather", "Weather in a city", z.object({ city: z.string() })],
  ["add", "Add two numbers", z.object({ a: z.number(), b: z.number() })],
].map(([name, description, schema]) => ({ name, description, schema, execute: post(name) }));

// Runs turn(session, prompt, signal) for each line, and aborts it when asked.
export async function serve(turn) {
  const controllers = new Map();
  for await (const line of createInterface({ input: process.stdin })) {
    const { session, prompt, cancel } = JSON.parse(line);
    if (cancel) {
      controllers.get(session)?.abort();
      continue;
    }
    controllers.set(session, new AbortController());
    turn(session, prompt, controllers.get(session).signal)
      .then(
        (answer) => ({ answer: answer ?? "" }),
        (error) => ({ error: String(error) }),
      )
      .then((end) => console.log(JSON.stringify({ session, ...end })));
  }
}
