# yaml-language-server: $schema=../../config/schemas/policy.json
# What is particular to the company. The rules in refunds.yaml read it.
version: 1

# Production's values. config/staging.yaml overrides some of them.
vars:
  auto_cap: 100 USD
  vip_cap: 250 USD
  daily_budget: 10000 USD
  monthly_budget: 100000 USD
  review_time: 16 business hours

# Save these from a spreadsheet as CSV. A changed file applies while the gateway runs.
lists:
  vip: { file: vip.csv, column: customer_id }
  blocked: { file: blocked.csv, column: customer_id }

# What one unit is worth in dollars, so that every figure covers all twelve currencies. These are examples: set your own.
rates:
  base: USD
  AUD: "0.66"
  CAD: "0.73"
  CHF: "1.13"
  DKK: "0.145"
  EUR: "1.08"
  GBP: "1.27"
  JPY: "0.0067"
  MXN: "0.055"
  NOK: "0.093"
  PLN: "0.25"
  SEK: "0.095"

calendar:
  timezone: America/New_York
  hours: Mon-Fri 09:00-17:00
  holidays: [2026-11-26, 2026-12-25, 2027-01-01, 2027-11-25]
