// A loop on the TypeScript SDK, for both revisions. Usage: server.js signed|unsigned
// It is correct if it signs its state, which the SDK leaves to it.

import { randomBytes } from "node:crypto";

import { McpServer, createRequestStateCodec, inputRequired } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const signed = createRequestStateCodec({ key: randomBytes(32) });
const unsigned = { mint: JSON.stringify, verify: (state) => JSON.parse(state) };
const codec = process.argv[2] === "signed" ? signed : unsigned;

const Add = z.object({ a: z.coerce.number(), b: z.coerce.number() });
const tools = [{ name: "add", description: "Add two numbers", inputSchema: z.toJSONSchema(Add) }];
const text = (words) => ({ content: [{ type: "text", text: words }] });

function run({ name, input }, stopReason) {
  if (/max_?tokens|length/i.test(stopReason ?? "")) return "Error: the call was cut off";
  if (name !== "add") return `Error: unknown tool ${name}`;
  const { data, error } = Add.safeParse(input);
  return error ? z.prettifyError(error) : String(data.a + data.b);
}

async function ask({ question }, ctx) {
  const first = [{ role: "user", content: { type: "text", text: question } }];
  const messages = ctx.mcpReq.requestState() ?? first;
  const reply = ctx.mcpReq.inputResponses?.turn;
  if (reply) {
    const blocks = [reply.content].flat();
    const uses = blocks.filter((block) => block.type === "tool_use");
    if (uses.length === 0) return text(blocks.map((block) => block.text ?? "").join(""));
    if (messages.length > 10) return text("Stopped: the model keeps calling tools.");
    const results = uses.map((use) => ({
      type: "tool_result",
      toolUseId: use.id,
      ...text(run(use, reply.stopReason)),
    }));
    messages.push({ role: "assistant", content: blocks }, { role: "user", content: results });
  }
  return inputRequired({
    inputRequests: { turn: inputRequired.createMessage({ messages, tools, maxTokens: 200 }) },
    requestState: await codec.mint(messages),
  });
}

serveStdio(() => {
  const options = { requestState: { verify: codec.verify } };
  const server = new McpServer({ name: "plain", version: "1" }, options);
  server.registerTool("ask", { inputSchema: z.object({ question: z.string() }) }, ask);
  return server;
});
