# yaml-language-server: $schema=schemas/config.json
# The airline of the tau-bench benchmark: see docs/airline.md. `benches/replay.py` runs a copy of this file.
version: 1

listen:
  agents: 127.0.0.1:8080
  control: 127.0.0.1:8081
store: sqlite://../data/airline.db
key_file: ../data/master.key
policies: ../policies/airline

upstreams:
  airline:
    url: http://127.0.0.1:9000
    auth: { bearer: airline-key }

secrets:
  airline-key: { env: AIRLINE_KEY }

# `tillkeeper token` prints a token, and the digest that goes here.
agents:
  airline-bot:
    token_sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    owner: owner-1
    tools: "*"

people:
  owner-1: { roles: [admin], token_sha256: "2222222222222222222222222222222222222222222222222222222222222222" }
  supervisor-1: { roles: [supervisor], token_sha256: "3333333333333333333333333333333333333333333333333333333333333333" }
