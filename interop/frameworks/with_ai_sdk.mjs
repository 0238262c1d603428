// with_ai_sdk.mjs openai|anthropic
import { createAnthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { serve, tools } from "./worker.mjs";

const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const settings = {
  model: process.argv.includes("openai") ? openai("gpt-5") : anthropic("claude-opus-5"),
  tools: Object.fromEntries(tools.map((it) => [it.name, tool({ ...it, inputSchema: it.schema })])),
  stopWhen: stepCountIs(20),
};
const histories = new Map();

await serve(async (session, prompt, abortSignal) => {
  const messages = [...(histories.get(session) ?? []), { role: "user", content: prompt }];
  const result = streamText({ ...settings, messages, abortSignal, onError() {} });
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  histories.set(session, [...messages, ...(await result.responseMessages)]);
  return result.text;
});
