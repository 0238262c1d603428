// One task on Bedrock Converse over cleartext HTTP/2, as the AWS SDK for JavaScript sends it.
import { connect } from "node:http2";
import process from "node:process";
import { json } from "node:stream/consumers";

const client = connect(process.env.AWS_ENDPOINT_URL_BEDROCK_RUNTIME);
const toolConfig = { tools: [{ toolSpec: { name: "clock", inputSchema: { json: { type: "object" } } } }] };
const messages = [{ role: "user", content: [{ text: "What time is it?" }] }];

for (let round = 0; round < 10; round++) {
  const request = client.request({ ":method": "POST", ":path": "/model/us.amazon.nova-pro-v1:0/converse" });
  const { output, stopReason } = await json(request.end(JSON.stringify({ messages, toolConfig })));
  if (!["tool_use", "end_turn"].includes(stopReason)) process.exit(1);
  const content = output.message.content.filter((block) => block.toolUse);
  if (!content.length) process.exit(0);
  const answer = ({ toolUse }) => ({ toolResult: { toolUseId: toolUse.toolUseId, content: [{ text: "Noon." }] } });
  messages.push({ role: "assistant", content }, { role: "user", content: content.map(answer) });
}
process.exit(1);
