// The official TypeScript client with the tasks extension, against `samploop serve --tasks`.
// Its argument is a URL or a command, as JSON. It prints the finished task.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const server = JSON.parse(process.argv[2]);
const tasks = new TasksClientExtension();
const client = new Client(
  { name: "interop", version: "1" },
  {
    capabilities: { sampling: { tools: {} } },
    versionNegotiation: { mode: { pin: "2026-07-28" } },
    extensions: [tasks],
  },
);
await client.connect(
  typeof server === "string"
    ? new StreamableHTTPClientTransport(new URL(server))
    : new StdioClientTransport({ command: server[0], args: server.slice(1) }),
);

function reply({ messages }) {
  const content =
    messages.length === 1
      ? { type: "tool_use", id: "a", name: "sum_values", input: { values: [100, 200] } }
      : messages.at(-1).content[0].content[0];
  return { role: "assistant", model: "m", content };
}

async function onUpdate({ taskId, inputRequests = {} }) {
  for (const [key, { params }] of Object.entries(inputRequests)) {
    await tasks.update(taskId, { [key]: reply(params) });
  }
}

const { task } = await tasks.callTool({ name: "run_loop", arguments: { prompt: "Add them." } });
console.log(JSON.stringify(await tasks.waitFor(task.taskId, { onUpdate })));
await client.close();
