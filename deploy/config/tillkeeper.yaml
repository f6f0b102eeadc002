# yaml-language-server: $schema=../../config/schemas/config.json
# For Compose and Kubernetes. DATABASE_URL, TILLKEEPER_MASTER_KEY and STRIPE_KEY come from the environment.
version: 1

listen:
  agents: 0.0.0.0:8080
  control: 0.0.0.0:8081
public_url: http://localhost:8081 # where people reach the console: in production, an https address
policies: ../policies

secrets:
  stripe-key: { env: STRIPE_KEY }

upstreams:
  stripe:
    url: https://api.stripe.com
    pack: stripe
    mount: /
    auth: { bearer: stripe-key }

# No token has these digests. Put in those that `tillkeeper token` prints.
agents:
  support-bot:
    token_sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    owner: lead-1
    tools: [stripe_create_refund, read]

people:
  lead-1: { roles: [support-lead], token_sha256: "2222222222222222222222222222222222222222222222222222222222222222" }
  finance-1: { roles: [finance], token_sha256: "3333333333333333333333333333333333333333333333333333333333333333" }
  ops-1: { roles: [admin], token_sha256: "4444444444444444444444444444444444444444444444444444444444444444" }
