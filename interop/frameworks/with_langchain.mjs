// with_langchain.mjs MODEL [retry]
import { MemorySaver } from "@langchain/langgraph";
import { createAgent, modelRetryMiddleware, tool, toolRetryMiddleware } from "langchain";
import { serve, tools } from "./worker.mjs";

const retries = process.argv.includes("retry") ? [modelRetryMiddleware, toolRetryMiddleware] : [];
const agent = createAgent({
  model: process.argv[2],
  tools: tools.map(({ execute, ...rest }) => tool(execute, rest)),
  middleware: retries.map((make) => make({ initialDelayMs: 10 })),
  checkpointer: new MemorySaver(),
});

await serve(async (session, prompt, signal) => {
  const config = { configurable: { thread_id: session }, signal };
  const state = await agent.invoke({ messages: prompt }, config);
  return state.messages.at(-1).text;
});
