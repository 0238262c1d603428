// with_langchain.mjs MODEL
import { MemorySaver } from "@langchain/langgraph";
import { createAgent, tool } from "langchain";
import { serve, tools } from "./worker.mjs";

const agent = createAgent({
  model: process.argv[2],
  tools: tools.map(({ execute, ...rest }) => tool(execute, rest)),
  checkpointer: new MemorySaver(),
});

await serve(async (session, prompt, signal) => {
  const config = { configurable: { thread_id: session }, signal };
  const state = await agent.invoke({ messages: prompt }, config);
  return state.messages.at(-1).text;
});
