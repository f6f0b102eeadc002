//! Calls and freezes, through the control API.

use clap::{Args, Subcommand};
use http::Method;
use serde_json::json;

use super::{
    Context, Done,
    client::Client,
    describe::{self, text},
    output,
    report::{PARTIAL, Period},
};
use crate::domain::{
    books::Figure,
    call::{CallId, State},
    time::Time,
    wire::{Value, path},
};

#[derive(Subcommand)]
pub enum Command {
    /// List calls, newest first
    List {
        /// Such as `succeeded` or `outcome_unknown`
        #[arg(long)]
        state: Option<State>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show one call, from its request to its result
    Show { id: CallId },
    /// Withdraw a call that has not started (admin)
    Cancel(Target),
    /// Make a new call from an expired one, judged afresh (admin)
    Renew(Target),
    /// Say what became of calls whose outcome is unknown, after asking the provider (admin)
    Resolve {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<CallId>,
        /// For other people and the record
        #[arg(long)]
        comment: Option<String>,
        /// `paid` and `not-paid` mean the same
        #[arg(long, value_parser = ["succeeded", "failed", "paid", "not-paid"])]
        outcome: String,
    },
    /// Print a call's receipt, which `audit verify` checks offline
    Receipt {
        id: CallId,
        /// Add a proof back to the checkpoint of this size
        #[arg(long, value_name = "SIZE")]
        since: Option<u64>,
    },
}

#[derive(Args)]
pub struct Target {
    id: CallId,
    /// For other people and the record
    #[arg(long)]
    comment: Option<String>,
}

#[derive(Args)]
pub struct Filter {
    /// Any id in the call: an order's, a customer's, a ticket's or the provider's
    #[arg(long, value_name = "TEXT")]
    find: Option<String>,
    /// One of a report's, such as `paid_automatically` or `reversed`
    #[arg(long)]
    figure: Option<Figure>,
    #[arg(long)]
    action: Option<String>,
    #[command(flatten)]
    period: Period,
    #[arg(long)]
    agent: Option<String>,
    #[arg(long)]
    tool: Option<String>,
    #[arg(long)]
    subject: Option<String>,
    #[arg(long)]
    customer: Option<String>,
    #[arg(long)]
    reference: Option<String>,
    /// Calls that arrived from this date or time on, such as 2026-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    #[arg(long, default_value = "50")]
    limit: std::num::NonZeroU16,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
}

impl Filter {
    /// Lists the calls at `path` that pass this filter.
    pub async fn fetch(self, client: &Client, path: &str, state: Option<State>) -> Done<Value> {
        let mut filters = vec![
            ("find", self.find),
            ("figure", self.figure.map(|figure| figure.to_string())),
            ("action", self.action),
            ("state", state.map(|state| state.to_string())),
            ("agent", self.agent),
            ("tool", self.tool),
            ("subject", self.subject),
            ("customer", self.customer),
            ("reference", self.reference),
            ("since", self.since.map(|time| time.to_string())),
            ("until", self.until.map(|time| time.to_string())),
        ];
        filters.extend(self.period.as_query());
        client
            .list(path, &filters, self.limit.get().into(), self.after)
            .await
    }
}

pub async fn run(context: &Context, command: Command) -> Done {
    let client = Client::new(context)?;
    match command {
        Command::List { state, filter } => {
            let searched = filter.find.clone();
            let page = filter.fetch(&client, "/v1/calls", state).await?;
            if let Some(text) = searched {
                tell_of_refusals(&client, &text).await?;
            }
            if page.get("partial").is_some() {
                output::remark(PARTIAL);
            }
            let columns = [
                ("ID", "id"),
                ("STATE", "state"),
                ("SETTLEMENT", "settlement"),
                ("AMOUNT", "amount.text"),
                ("TOOL", "tool"),
                ("AGENT", "agent"),
                ("CREATED", "created_at"),
            ];
            context.show(
                &page,
                describe::list(&page, columns, "There is no such call that you may see."),
            )
        }
        Command::Show { id } => {
            let call = client.get(&format!("/v1/calls/{id}")).await?;
            context.show(&call, describe::call(&call))
        }
        Command::Receipt { id, since } => {
            let request = client
                .request(Method::GET, &format!("/v1/calls/{id}/receipt"))
                .query(&[("since", since)]);
            let receipt = client.send(request).await?;
            output::print(&serde_json::to_string_pretty(&receipt)?)
        }
        Command::Cancel(Target { id, comment }) => {
            let body = json!({ "comment": comment });
            change(context, &client, id, "cancel", &body).await
        }
        Command::Renew(Target { id, comment }) => {
            let body = json!({ "comment": comment });
            change(context, &client, id, "renew", &body).await
        }
        Command::Resolve {
            ids,
            comment,
            outcome,
        } => {
            let outcome = match outcome.as_str() {
                "paid" => "succeeded",
                "not-paid" => "failed",
                state => state,
            };
            let mut body = json!({ "comment": comment, "outcome": outcome });
            if let [id] = ids[..] {
                return change(context, &client, id, "resolve", &body).await;
            }
            body["calls"] = json!(ids);
            resolve_all(context, &client, &body).await
        }
    }
}

/// A request that was refused is no call, so a list would not show it.
async fn tell_of_refusals(client: &Client, id: &str) -> Done {
    let request = client
        .request(Method::GET, "/v1/refusals")
        .query(&[("find", id)]);
    for record in describe::items(&client.send(request).await?, "data") {
        output::remark(&output::one_line(&format!(
            "Refused at {}, before it became a call: {}",
            text(record, "time"),
            text(record, "details.message")
        )));
    }
    Ok(())
}

/// Posts a change to a call, and prints the state that results.
async fn change(
    context: &Context,
    client: &Client,
    id: CallId,
    verb: &str,
    body: &serde_json::Value,
) -> Done {
    let call = client.post(&format!("/v1/calls/{id}/{verb}"), body).await?;
    context.show(
        &call,
        format!("{} is {}.", text(&call, "id"), text(&call, "state")),
    )
}

/// Prints what became of each call. It fails if any was left as it was.
async fn resolve_all(context: &Context, client: &Client, body: &serde_json::Value) -> Done {
    let page = client.post("/v1/calls/resolve", body).await?;
    let mut lines = Vec::new();
    let mut left = 0;
    for call in describe::items(&page, "data") {
        let id = text(call, "id");
        if let Some(error) = call.get("error") {
            left += 1;
            lines.push(output::one_line(&format!(
                "{id} was left as it was: {}",
                text(error, "message")
            )));
        } else {
            lines.push(format!("{id} is {}.", text(call, "state")));
        }
    }
    context.show(&page, lines.join("\n"))?;
    if left > 0 {
        return Err(format!("{} could not be resolved", output::count(left, "call")).into());
    }
    Ok(())
}

#[derive(Args)]
pub struct Freeze {
    /// Only this agent's writes
    #[arg(long)]
    agent: Option<String>,
    /// Only writes to this upstream
    #[arg(long)]
    upstream: Option<String>,
    /// Only this action, such as `refund`
    #[arg(long)]
    action: Option<String>,
    /// For other people and the record
    #[arg(long)]
    comment: Option<String>,
    /// List the freezes that stand, and change nothing
    #[arg(long, conflicts_with_all = ["agent", "upstream", "action", "comment"])]
    list: bool,
}

#[derive(Args)]
pub struct Unfreeze {
    /// It may be left out when only one freeze stands
    id: Option<String>,
    /// For other people and the record
    #[arg(long)]
    comment: Option<String>,
}

fn freezes(page: &Value) -> String {
    let columns = [
        ("ID", "id"),
        ("AGENT", "agent"),
        ("UPSTREAM", "upstream"),
        ("ACTION", "action"),
        ("BY", "actor"),
        ("SINCE", "created_at"),
        ("COMMENT", "comment"),
    ];
    describe::list(page, columns, "Nothing is frozen.")
}

/// `tillkeeper freeze`: stops writes, or lists the freezes that stand.
pub async fn freeze(
    context: &Context,
    Freeze {
        agent,
        upstream,
        action,
        comment,
        list,
    }: Freeze,
) -> Done {
    let client = Client::new(context)?;
    if list {
        let page = client.get("/v1/freezes").await?;
        return context.show(&page, freezes(&page));
    }
    let freeze = client
        .post(
            "/v1/freezes",
            &json!({ "agent": agent, "upstream": upstream, "action": action, "comment": comment }),
        )
        .await?;
    context.show(
        &freeze,
        format!(
            "Frozen. To lift it: tillkeeper unfreeze {}",
            text(&freeze, "id")
        ),
    )
}

/// `tillkeeper unfreeze`: lifts the named freeze, or the only one.
pub async fn unfreeze(context: &Context, Unfreeze { id, comment }: Unfreeze) -> Done {
    let client = Client::new(context)?;
    let page = client.get("/v1/freezes").await?;
    let id = match (id, describe::items(&page, "data")) {
        (Some(id), _) => id,
        (None, [only]) => text(only, "id"),
        (None, []) => return Err("nothing is frozen".into()),
        (None, _) => {
            return Err(format!("several freezes stand; name one\n{}", freezes(&page)).into());
        }
    };
    let request = client
        .request(
            Method::DELETE,
            &format!("/v1/freezes/{}", path::encode(&id)?),
        )
        .json(&json!({ "comment": comment }));
    context.show(
        &client.send(request).await?,
        output::one_line(&format!("Lifted {id}.")),
    )
}
