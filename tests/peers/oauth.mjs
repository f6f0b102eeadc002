// An OAuth server that others wrote. It signs an access token for whichever resource is asked for, and any name signs in.
import Provider from "oidc-provider";

const [port] = process.argv.slice(2);
const machine = (name) => ({
  client_id: name,
  client_secret: "secret",
  grant_types: ["client_credentials"],
  response_types: [],
  redirect_uris: [],
});
new Provider(`http://127.0.0.1:${port}`, {
  clients: [machine("support"), machine("stale"), machine("storefront")],
  scopes: ["openid", "offline_access", "refunds"],
  pkce: { required: () => true },
  findAccount: (_, name) => ({ accountId: name, claims: () => ({ sub: name }) }),
  extraTokenClaims: (_, { accountId }) =>
    accountId && { groups: [accountId.split("-")[0]], email: `${accountId}@example.com` },
  // One client's tokens were good until an hour ago.
  formats: {
    customizers: {
      jwt: (_, token, { payload }) => {
        if (token.clientId === "stale") payload.exp = payload.iat - 3600;
      },
    },
  },
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, resource) => ({
        scope: "refunds",
        audience: resource,
        accessTokenFormat: "jwt",
      }),
    },
  },
}).listen(port, "127.0.0.1");
