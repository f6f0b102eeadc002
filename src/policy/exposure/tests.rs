//! An agent that tries its hardest, under policies drawn by a seed, against the figures that `exposure` gives for them.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use super::{DAY, Figure};
use crate::{
    domain::{
        call::Effect,
        money::{Money, Rounding},
        time::{Time, millis},
    },
    policy::{Policy, config::Config, file::CallFile, simulate::Simulation, yaml::Source},
};

const SEEDS: u64 = 60;
const CONFIG: &str = r#"
version: 1
upstreams: { shop: { url: "http://127.0.0.1:9" } }
agents:
  one: { token_sha256: "1111111111111111111111111111111111111111111111111111111111111111", tools: "*" }
  two: { token_sha256: "2222222222222222222222222222222222222222222222222222222222222222", tools: "*" }
people: { lead: { roles: lead } }
"#;
const TOOLS: &str = "
version: 1
calendar: { timezone: America/New_York }
tools:
  by_card: &tool
    upstream: shop
    route: POST /card/{order}
    action: refund
    args: { properties: { amount: { type: integer }, lucky: { type: boolean }, note: { type: string } } }
    subject: facts.order.id
    customer: facts.order.customer
    amount: { value: args.amount, currency: facts.order.currency, unit: major }
  by_bank: { <<: *tool, route: 'POST /bank/{order}' }
facts:
  order: { for: refund, http: { upstream: shop, path: '/orders/{args.order}' }, keep: [id, customer, currency] }
repeats: [{ for: refund, effect: allow }]
";

/// The moments at which budgets are new: around the day of 23 hours, which ends a week, and around a month's end.
const MOMENTS: [&str; 9] = [
    "2026-02-28T23:59:00-05:00",
    "2026-03-01T00:00:00-05:00",
    "2026-03-07T23:59:00-05:00",
    "2026-03-08T00:00:00-05:00",
    "2026-03-08T08:00:00-04:00",
    "2026-03-08T16:30:00-04:00",
    "2026-03-09T00:00:00-04:00",
    "2026-03-10T01:00:00-04:00",
    "2026-04-01T00:00:00-04:00",
];

struct Dice(StdRng);

impl Dice {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.0.random_range(0..choices.len())]
    }

    fn policy(&mut self) -> String {
        let mut text = TOOLS.to_owned() + self.pick(&["", "rates: { base: USD, EUR: '1.25' }\n"]);
        let targets = ["refund", "refund", "refund", "by_card", "by_bank"];
        let approvers = "effect: hold, approvers: { roles: lead }";
        text += "rules:\n";
        for number in 0..self.0.random_range(1..3) {
            let up_to = self.pick(&[
                "up_to: 50 USD,",
                "up_to: [100 USD, 50 EUR],",
                "up_to: 100 USD,",
                "",
            ]);
            let when = self.pick(&["", "", "when: args.lucky,"]);
            let target = self.pick(&targets);
            text += &format!(
                "  - {{ name: allow-{number}, for: {target}, {up_to} {when} effect: allow }}\n"
            );
        }
        let effect = self.pick(&["effect: deny", approvers]);
        let weakness = self.pick(&["", "when: '!args.lucky',", "shadow: true,", "", ""]);
        let over = self.pick(&["50 USD", "[100 USD, 100 EUR]", "200 USD"]);
        text += &format!(
            "  - {{ name: stop, for: refund, over: {over}, {weakness} {effect} }}\nlimits:\n"
        );
        for number in 0..self.0.random_range(1..5) {
            let per = self.pick(&[
                "",
                "",
                "per: call.subject,",
                "per: call.customer,",
                "per: 'call.customer != null ? call.customer : call.subject',",
                "per: [call.customer, agent.name],",
                "per: agent.name,",
                "per: [call.tool, amount.currency],",
                "per: [call.subject, args.note],",
            ]);
            let window = self.pick(&["8h", "24h", "7d", "day", "day", "week", "month"]);
            let bound = self.pick(&[
                "total: 100 USD",
                "total: [200 USD, 100 EUR]",
                "count: 2",
                "count: 3, total: 200 USD",
            ]);
            let weakness =
                self.pick(&["", "", "", "", "", "when: '!args.lucky',", "shadow: true,"]);
            let (target, effect) = (self.pick(&targets), self.pick(&["effect: deny", approvers]));
            text += &format!(
                "  - {{ name: limit-{number}, for: {target}, {per} window: {window}, {bound}, {weakness} {effect} }}\n"
            );
        }
        text
    }
}

struct Payment {
    time: Time,
    order: String,
    customer: String,
    money: Money,
}

/// At each moment, the agents ask through every tool for ever smaller amounts, each until it is stopped.
fn greedy_payments(config: &Config, policy: &Arc<Policy>, dice: &mut Dice) -> Vec<Payment> {
    const TRIES: usize = 5;
    let mut simulation = Simulation::new(config, policy.clone());
    let mut payments = Vec::new();
    let currencies = [
        dice.pick(&["USD", "USD", "EUR"]),
        dice.pick(&["USD", "EUR", "GBP"]),
    ];
    for moment in MOMENTS {
        let time: Time = moment.parse().unwrap();
        for (order, customer, currency) in [
            ("o-1", "c-1", currencies[0]),
            ("o-2", "c-1", currencies[0]),
            (moment, moment, currencies[1]),
        ] {
            let facts = [(
                "order".into(),
                json!({ "id": order, "customer": customer, "currency": currency }),
            )]
            .into();
            for (agent, tool) in [("one", "by_card"), ("two", "by_bank"), ("two", "by_card")] {
                let mut amounts = [200, 100, 50, 40].into_iter().peekable();
                let mut paid = 0;
                while let Some(amount) = amounts.peek().filter(|_| paid < TRIES) {
                    let args = json!({ "order": "o", "amount": amount, "lucky": true, "note": payments.len().to_string() });
                    let call = CallFile {
                        agent: agent.into(),
                        tool: tool.into(),
                        args: serde_json::from_value(args).unwrap(),
                        headers: BTreeMap::new(),
                        reference: None,
                    };
                    let call = simulation
                        .judge_made_up(&call, &facts, None, time)
                        .unwrap()
                        .unwrap()
                        .call;
                    simulation.pay_or_withdraw(&call);
                    if call.verdict.effect != Effect::Allow {
                        amounts.next();
                        continue;
                    }
                    paid += 1;
                    payments.push(Payment {
                        time,
                        order: order.into(),
                        customer: customer.into(),
                        money: call.inputs.amount.unwrap().exact().unwrap(),
                    });
                }
            }
        }
    }
    payments
}

/// The most that payments of one group add up to within any stretch of this length.
fn most_within(
    payments: &[Payment],
    length: Duration,
    group: impl Fn(&Payment) -> String,
    size: impl Fn(&Payment) -> i128,
) -> i128 {
    let from = |first: &Payment| {
        let is_with = |other: &&Payment| {
            (0..millis(length)).contains(&(other.time.0 - first.time.0))
                && group(other) == group(first)
        };
        payments.iter().filter(is_with).map(&size).sum()
    };
    payments.iter().map(from).max().unwrap_or(0)
}

#[test]
fn an_agent_that_tries_its_hardest_never_gets_more_unreviewed_than_exposure_says() {
    let config = Config::parse(
        &Source::new("config", CONFIG),
        Path::new("config"),
        &Default::default(),
    )
    .unwrap();
    // How often each figure was a bound at all, and how often the agent reached it exactly.
    let mut bounded = BTreeMap::<&str, u32>::new();
    let mut reached = BTreeMap::<&str, u32>::new();
    for seed in 0..SEEDS {
        let mut dice = Dice(StdRng::seed_from_u64(seed));
        let text = dice.policy();
        let compiled = Policy::compile(
            &config,
            &[Source::new("policy", &text)],
            &Default::default(),
            &Default::default(),
        );
        let policy = Arc::new(compiled.unwrap_or_else(|problems| panic!("{problems}\n{text}")));
        let payments = greedy_payments(&config, &policy, &mut dice);
        let exposure = &policy.exposure(&config, Time(0)).0["refund"];

        for (key, _, Figure { most, within, .. }) in exposure.figures() {
            let Some(most) = most else { continue };
            *bounded.entry(key).or_default() += 1;
            for code in ["USD", "EUR", "GBP"] {
                let currency = code.parse().unwrap();
                let size = |payment: &Payment| {
                    if payment.money.currency == currency {
                        payment.money.minor.into()
                    } else {
                        0
                    }
                };
                let time = within.unwrap_or(DAY);
                let got = match key {
                    "call" => payments.iter().map(size).max().unwrap_or(0),
                    "subject" => {
                        most_within(&payments, time, |payment| payment.order.clone(), size)
                    }
                    "customer" => {
                        most_within(&payments, time, |payment| payment.customer.clone(), size)
                    }
                    _ => most_within(&payments, DAY, |_| String::new(), size),
                };
                let said = most.0.get(&currency).copied().unwrap_or(0);
                assert!(
                    got <= said,
                    "seed {seed}: {got} {code} for a {key}, above {said}\n{text}"
                );
                *reached.entry(key).or_default() += u32::from(got == said && got > 0);
            }
        }

        let dollars = "USD".parse().unwrap();
        if let (Some(rates), Some(said)) = (
            &policy.globals.rates,
            policy.worth_of_a_day(&config, dollars, Time(0)),
        ) {
            let worth = |Payment { money, .. }: &Payment| {
                rates
                    .convert(money.minor.into(), money.currency, dollars, Rounding::Down)
                    .unwrap()
            };
            let got = most_within(&payments, DAY, |_| String::new(), worth);
            assert!(
                got <= said,
                "seed {seed}: a day was worth {got}, above {said}\n{text}"
            );
        }
    }
    for key in ["call", "subject", "customer", "day"] {
        assert!(
            bounded[key] >= 10 && reached[key] >= 3,
            "{bounded:?} {reached:?}"
        );
    }
}
