// The official TypeScript client is given the endpoint and its own credentials, and finds the rest by itself.
import {
  Client,
  ClientCredentialsProvider,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";

const { url, issuer, refund } = JSON.parse(process.argv[2]);
const authProvider = new ClientCredentialsProvider({
  clientId: "support",
  clientSecret: "secret",
  expectedIssuer: issuer,
});
const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { authProvider }));
const result = await client.callTool({ name: "refund_order", arguments: refund });
await client.close();
console.log(JSON.stringify(result));
