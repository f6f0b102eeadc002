DELETE FROM totals;
INSERT INTO totals (
    slot, kind, figure, state, tool, action, agent, rules, deciders, roles, currency,
    calls, high, low, first_number, last_number
)
SELECT
    slot, kind, min(figure), min(state), min(tool), min(action), min(agent), min(rules), min(deciders), min(roles), min(currency),
    count(*), sum(minor / 4294967296), sum(minor % 4294967296), min(number), max(number)
FROM postings GROUP BY slot, kind;
