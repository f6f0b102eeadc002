# yaml-language-server: $schema=schemas/config.json
# Relative paths start at this file's folder. Changes apply while the gateway runs,
# except to `listen`, `store`, `key_file`, `egress` and the paths under `tls`.
version: 1

listen:
  agents: 127.0.0.1:8080 # agents' calls
  control: 127.0.0.1:8081 # approvals, audit, metrics
store: sqlite://../data/tillkeeper.db # or postgres://…; DATABASE_URL overrides it
key_file: ../data/master.key # TILLKEEPER_MASTER_KEY overrides it
policies: ../policies

upstreams:
  shopify:
    url: https://SHOP.myshopify.com # replace SHOP, here and below, before you set the secret
    pack: PACK
    mount: / # Shopify's Node.js client takes no path prefix
    auth:
      oauth2: shopify-key # the name of a secret that holds CLIENT_ID:CLIENT_SECRET: `tillkeeper secret set shopify-key`
      token_url: https://SHOP.myshopify.com/admin/oauth/access_token
      client_auth: body
      header: X-Shopify-Access-Token

# `tillkeeper token` prints a token, and the digest that goes here.
agents:
  support-bot:
    token_sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    owner: lead-1 # who can never approve this agent's calls
    tools: [shopify_create_refund, read]

people:
  lead-1: { roles: [support-lead], token_sha256: "2222222222222222222222222222222222222222222222222222222222222222" }
  lead-2: { roles: [support-lead], token_sha256: "3333333333333333333333333333333333333333333333333333333333333333" }
  finance-1: { roles: [finance], token_sha256: "4444444444444444444444444444444444444444444444444444444444444444" }
  finance-2: { roles: [finance], token_sha256: "5555555555555555555555555555555555555555555555555555555555555555" }
  ops-1: { roles: [admin], token_sha256: "6666666666666666666666666666666666666666666666666666666666666666" } # freezes, cancels, renews and resolves
