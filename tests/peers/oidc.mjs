// An OpenID provider that others wrote. Any name signs in; what precedes a dash in it is the person's group.
import { existsSync } from "node:fs";
import Provider from "oidc-provider";

const [port, callback] = process.argv.slice(2);
new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "desk", client_secret: "desk secret+/", redirect_uris: [callback] }],
  pkce: { required: () => true },
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["groups"] },
  findAccount: (_, name) => ({
    accountId: name,
    claims: () => ({
      sub: name,
      email: `${name}@${existsSync("moved") ? "new." : ""}example.com`,
      email_verified: !name.endsWith("unverified"),
      groups: [name.split("-")[0]],
    }),
  }),
}).listen(port, "127.0.0.1");
