// Lists, calls, is held, and waits for the result, with the official TypeScript client.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";

const { url, token, mode } = JSON.parse(process.argv[2]);
const tasks = new TasksClientExtension();
const options = {
  legacy: {},
  modern: { versionNegotiation: { mode: "auto" } },
  tasks: { versionNegotiation: { mode: "auto" }, extensions: [tasks] },
};
const client = new Client({ name: "test", version: "1" }, options[mode]);
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const refund = { name: "refund", arguments: { payment: "pi_1", amount: 24000 } };
let held, result;
if (mode === "tasks") {
  const { task } = await tasks.callTool(refund);
  held = task.status === "working";
  result = (await tasks.waitFor(task.taskId)).result;
} else {
  const first = await client.callTool(refund);
  held = first.isError;
  const id = first.structuredContent.error.call;
  result = await client.callTool({ name: "tillkeeper_get_call", arguments: { id, wait: 50 } });
}
await client.close();
console.log(JSON.stringify({ tools, held, result: result.structuredContent }));
