// The official TypeScript client with a scripted model. See `play` in support.py.

import { setTimeout as sleep } from "node:timers/promises";

import { Client, ProtocolError, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { server, revision, calls } = JSON.parse(process.argv[2]);
const client = new Client(
  { name: "interop", version: "1" },
  {
    capabilities: { sampling: { tools: {} }, elicitation: {} },
    versionNegotiation: { mode: revision === "2025-11-25" ? "legacy" : { pin: revision } },
  },
);

const outcomes = [];
let cancellation;

function nextReply(params) {
  const { requests } = outcomes.at(-1);
  requests.push(params);
  return calls[outcomes.length - 1].replies[requests.length - 1];
}

client.setRequestHandler("elicitation/create", ({ params }) => nextReply(params));

client.setRequestHandler("sampling/createMessage", async ({ params }) => {
  const reply = nextReply(params);
  // The server reports no progress on a round that took under 10 ms.
  await sleep(15);
  if (reply === "deny") throw new ProtocolError(-1, "User rejected sampling request");
  if (!reply.cancel) return reply;
  cancellation.abort("cancelled");
  await sleep(300);
  return reply.cancel;
});

await client.connect(
  typeof server === "string"
    ? new StreamableHTTPClientTransport(new URL(server))
    : new StdioClientTransport({ command: server[0], args: server.slice(1) }),
);
await client.listTools();
for (const call of calls) {
  const outcome = { requests: [], progress: [] };
  outcomes.push(outcome);
  cancellation = new AbortController();
  const options = {
    signal: cancellation.signal,
    onprogress: ({ progress }) => outcome.progress.push(progress),
  };
  try {
    outcome.result = await client.callTool({ name: call.name, arguments: call.arguments }, options);
  } catch (error) {
    outcome.error = String(error);
  }
  if (cancellation.signal.aborted) await sleep(600);
}
await client.close();
console.log(JSON.stringify(outcomes));
