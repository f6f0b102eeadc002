// The conformance suite sends no credential, so this relay adds the agent's token.
import { createServer, request } from "node:http";

const [port, target, token] = process.argv.slice(2);
createServer((asked, reply) => {
  const headers = [...asked.rawHeaders, "Authorization", `Bearer ${token}`];
  const relayed = request(target + asked.url, { method: asked.method, headers }, (answer) =>
    answer.pipe(reply.writeHead(answer.statusCode, answer.headers)),
  );
  asked.pipe(relayed.on("error", () => reply.destroy()));
}).listen(port, "127.0.0.1");
