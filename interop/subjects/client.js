// The official TypeScript client, with a canned model. Usage: client.js URL|COMMAND tools|no-tools

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [server, declared] = process.argv.slice(2);
const client = new Client(
  { name: "subject", version: "1" },
  {
    capabilities: { sampling: declared === "tools" ? { tools: {} } : {} },
    versionNegotiation: { mode: "auto" },
  },
);
client.setRequestHandler("sampling/createMessage", () => ({
  role: "assistant",
  model: "canned",
  content: { type: "text", text: "5" },
}));

await client.connect(
  server.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(server))
    : new StdioClientTransport({ command: server }),
);
for (let calls = 0; calls < 1000; calls++) {
  await client.callTool({ name: "run_loop", arguments: {} }).catch(() => {});
}
await client.close();
