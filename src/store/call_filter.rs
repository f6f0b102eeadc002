//! Which calls a list or a sum has, and the same as SQL. Both are made from one filter, so they cannot disagree.

use std::ops::RangeInclusive;

use super::sql::{Conditions, Param, params};
use crate::domain::{
    books::{Days, Figure},
    call::State,
    time::Time,
};

/// Which calls a list has, and in what order.
#[derive(Clone, Default)]
pub struct CallFilter {
    pub state: Option<State>,
    /// By the name that it had then.
    pub agent: Option<String>,
    pub tool: Option<String>,
    pub subject: Option<String>,
    pub customer: Option<String>,
    pub reference: Option<String>,
    /// Any id in the call, as a person typed it.
    pub find: Option<String>,
    /// These two go by when the call arrived.
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub books: BookFilter,
    /// `None` sees everything.
    pub visibility: Option<Visibility>,
    pub oldest_first: bool,
    /// The number of the last call on the page before.
    pub after: Option<i64>,
    pub limit: usize,
}

/// Narrows calls by what the books have of them. With any of these set, no read fits.
#[derive(Clone, Default, PartialEq)]
pub struct BookFilter {
    pub days: Option<Days>,
    pub figure: Option<Figure>,
    pub action_ids: Option<Vec<String>>,
    pub agent_ids: Option<Vec<String>>,
    pub rules: Option<String>,
    pub deciders: Option<String>,
}

/// The calls that one of these roles may decide, that one of these agents made, or that have one of these actions.
#[derive(Clone, Default)]
pub struct Visibility {
    pub roles: Vec<String>,
    /// Roles that were delegated, each with the ids of the giver's own agents, for whose calls it does not count.
    pub borrowed: Vec<(String, Vec<String>)>,
    /// Every name that those agents have had, and their ids.
    pub agents: Vec<String>,
    pub agent_ids: Vec<String>,
    pub action_ids: Vec<String>,
}

fn has_any_role<'r>(column: &str, roles: impl IntoIterator<Item = &'r String>) -> Conditions {
    let mut any = Conditions::default();
    for role in roles {
        // Not LIKE, to which `_` is any character and, in SQLite, `A` is `a`.
        let sql = format!("replace({column}, ?, '') <> {column}");
        any.add(sql, params![format!(",{role},")]);
    }
    any
}

impl Visibility {
    /// For `totals`, called `b`.
    pub(super) fn of_books(&self) -> Conditions {
        let mut any = has_any_role("b.roles", &self.roles);
        for (role, givers_agents) in &self.borrowed {
            let mut all = has_any_role("b.roles", [role]);
            for agent in givers_agents {
                all.add("b.agent <> ?", params![agent.as_str()]);
            }
            any.add(all.to_sql(), all.params);
        }
        any.add_one_of("b.agent", &self.agent_ids);
        any.add_one_of("b.action", &self.action_ids);
        any.any()
    }

    /// For `calls`, called `c`.
    fn of_calls(&self) -> Conditions {
        let borrowed = self.borrowed.iter().map(|(role, _)| role);
        let mut any = has_any_role("c.roles", self.roles.iter().chain(borrowed));
        any.add_one_of("c.agent", &self.agents);
        if !self.action_ids.is_empty() {
            let mut seen = Conditions::default();
            seen.add_one_of("b.action", &self.action_ids);
            let sql = format!(
                "EXISTS (SELECT 1 FROM postings p CROSS JOIN totals b \
                 WHERE p.number = c.number AND b.slot = p.slot AND b.kind = p.kind AND {})",
                seen.to_sql()
            );
            any.add(sql, seen.params);
        }
        any.any()
    }
}

impl CallFilter {
    pub fn uses_books(&self) -> bool {
        self.books != BookFilter::default()
    }

    /// Whether it asks for something that only the calls themselves can tell, and the totals cannot.
    pub(super) fn needs_calls(&self) -> bool {
        let texts = [
            &self.agent,
            &self.subject,
            &self.customer,
            &self.reference,
            &self.find,
        ];
        texts.iter().any(|text| text.is_some()) || self.since.is_some() || self.until.is_some()
    }

    /// What it asks of `totals`, called `b`, whoever is looking.
    pub(super) fn of_books(&self) -> Conditions {
        let books = &self.books;
        let mut all = Conditions::default();
        if let Some(slots) = books.days.map(Days::slots) {
            all.add(
                "b.slot >= ? AND b.slot < ?",
                params![slots.start, slots.end],
            );
        }
        if let Some(figure) = books.figure {
            let names: Vec<_> = figure.parts().into_iter().map(Figure::name).collect();
            all.add_one_of("b.figure", &names);
        }
        if let Some(ids) = &books.action_ids {
            all.add_one_of("b.action", ids);
        }
        if let Some(ids) = &books.agent_ids {
            all.add_one_of("b.agent", ids);
        }
        all.add_if("b.rules = ?", books.rules.as_deref());
        all.add_if("b.deciders = ?", books.deciders.as_deref());
        all.add_if("b.state = ?", self.state.map(State::name));
        all.add_if("b.tool = ?", self.tool.as_deref());
        all
    }

    /// The same, less what this person may not see.
    pub(super) fn of_visible_books(&self) -> Conditions {
        let mut all = self.of_books();
        if let Some(visibility) = &self.visibility {
            all.add_all(visibility.of_books());
        }
        all
    }

    /// The same for `postings`, called `p`, with one row for each call. The kinds that fit are few, and are found once.
    fn of_postings(&self) -> Conditions {
        let mut all = Conditions::default();
        let kinds = self.of_visible_books();
        let sql = format!(
            "p.kind IN (SELECT b.kind FROM totals b WHERE {})",
            kinds.to_sql()
        );
        all.add(sql, kinds.params);
        if let Some(slots) = self.books.days.map(Days::slots) {
            all.add(
                "p.slot >= ? AND p.slot < ?",
                params![slots.start, slots.end],
            );
        }
        if self.books.figure.is_none() {
            all.add("p.part = 0", Vec::new());
        }
        all
    }

    /// A query for one row more than the limit, which shows whether there is another page. `all` has what the filter
    /// asks of `calls` alone. `numbers` are those that the totals leave, if it uses the books.
    pub(super) fn list_sql(
        &self,
        columns: &str,
        mut all: Conditions,
        numbers: Option<RangeInclusive<i64>>,
    ) -> (String, Vec<Param>) {
        let number = self.number_column();
        let from = if self.uses_books() {
            all.add("c.number = p.number", Vec::new());
            all.add_all(self.of_postings());
            // SQLite keeps this order, and so reads the small rows first.
            "postings p CROSS JOIN calls c"
        } else {
            all.add_if("c.state = ?", self.state.map(State::name));
            if self.state.is_some_and(|state| state != State::Succeeded) {
                // The index of states has only these, and is used only if the query says so.
                all.add("c.state <> 'succeeded'", Vec::new());
            }
            all.add_if("c.tool = ?", self.tool.as_deref());
            if let Some(visibility) = &self.visibility {
                all.add_all(visibility.of_calls());
            }
            "calls c"
        };
        if let Some(numbers) = numbers {
            let sql = "p.number >= ? AND p.number <= ?";
            all.add(sql, params![*numbers.start(), *numbers.end()]);
        }
        let (order, beyond) = if self.oldest_first {
            ("ASC", ">")
        } else {
            ("DESC", "<")
        };
        all.add_if(&format!("{number} {beyond} ?"), self.after);
        let sql = format!(
            "SELECT {columns} FROM {from} WHERE {} ORDER BY {number} {order} LIMIT ?",
            all.to_sql()
        );
        all.params.push((self.limit as i64 + 1).into());
        (sql, all.params)
    }

    /// The column by which a list goes through the calls.
    pub(super) fn number_column(&self) -> &'static str {
        if self.uses_books() {
            "p.number"
        } else {
            "c.number"
        }
    }
}
