//! Deciding held calls.

use std::io::{self, IsTerminal};

use clap::Subcommand;
use http::Method;
use serde_json::json;

use super::{
    Context, Done,
    calls::Filter,
    client::Client,
    describe::{self, text},
    output,
};
use crate::domain::call::CallId;

/// How long `approve` waits for the provider's answer, once no more signatures are needed.
const RESULT_WAIT: &str = "wait=10";

#[derive(Subcommand)]
pub enum Command {
    /// List the calls that wait for a decision, oldest first
    List(Filter),
    /// Show the exact request, why it was held, and its digest
    Show { id: CallId },
    /// Show a call, ask, and sign what was shown
    #[command(
        after_help = "In a script, give the digest that `approvals show` printed:\n  tillkeeper approvals approve call_… --digest 9f2c…"
    )]
    Approve {
        id: CallId,
        /// Sign this digest without asking. It is refused if the call has changed since
        #[arg(long)]
        digest: Option<String>,
        /// Show the call and sign it without asking
        #[arg(long, short)]
        yes: bool,
        /// For other people and the record
        #[arg(long)]
        comment: Option<String>,
    },
    /// End a call, so that it is never sent
    Reject {
        id: CallId,
        /// What the agent is told
        #[arg(long)]
        reason: Option<String>,
        /// For other people and the record
        #[arg(long)]
        comment: Option<String>,
    },
}

pub async fn run(context: &Context, command: Command) -> Done {
    let client = Client::new(context)?;
    match command {
        Command::List(filter) => {
            let page = filter.fetch(&client, "/v1/approvals", None).await?;
            let columns = [
                ("ID", "id"),
                ("AMOUNT", "amount.text"),
                ("TOOL", "tool"),
                ("AGENT", "agent"),
                ("HELD BY", "rules"),
                ("EXPIRES", "expires_at"),
            ];
            context.show(
                &page,
                describe::list(&page, columns, "Nothing waits for you."),
            )
        }
        Command::Show { id } => {
            let call = client.get(&format!("/v1/approvals/{id}")).await?;
            context.show(&call, describe::call(&call))
        }
        Command::Approve {
            id,
            digest,
            yes,
            comment,
        } => {
            let digest = match digest {
                Some(digest) => digest,
                None => confirm(context, &client, id, yes).await?,
            };
            let mut call = client
                .post(
                    &format!("/v1/approvals/{id}/approve"),
                    &json!({ "digest": digest, "comment": comment }),
                )
                .await?;
            let is_frozen = call.get("frozen").is_some();
            if matches!(text(&call, "state").as_str(), "approved" | "executing") && !is_frozen {
                let request = client
                    .request(Method::GET, &format!("/v1/calls/{id}"))
                    .header("prefer", RESULT_WAIT);
                call = client.send(request).await.unwrap_or(call);
            }
            let mut summary = format!("Signed. {id} is now {}.", text(&call, "state"));
            match text(&call, "state").as_str() {
                "pending_approval" if text(&call, "digest") != digest => {
                    summary += " It changed before it could be sent; look at it again."
                }
                "pending_approval" => {
                    summary.extend(describe::needs(&call).map(|line| format!("\nIt needs {line}")))
                }
                "approved" if is_frozen => {
                    summary += " Writes are frozen, so it waits for the freeze to be lifted."
                }
                "denied" | "failed" | "outcome_unknown" => {
                    summary += &format!(" `tillkeeper calls show {id}` says why.")
                }
                _ => {}
            }
            context.show(&call, summary)
        }
        Command::Reject {
            id,
            reason,
            comment,
        } => {
            let call = client
                .post(
                    &format!("/v1/approvals/{id}/reject"),
                    &json!({ "reason": reason, "comment": comment }),
                )
                .await?;
            context.show(&call, format!("Rejected {id}. It will not be sent."))
        }
    }
}

/// Shows the call, and returns the digest of what was shown.
async fn confirm(context: &Context, client: &Client, id: CallId, yes: bool) -> Done<String> {
    let call = client.get(&format!("/v1/approvals/{id}")).await?;
    let (state, digest) = (text(&call, "state"), text(&call, "digest"));
    if state != "pending_approval" {
        return Err(
            format!("{id} is {state}, and does not wait for approval (not_pending)").into(),
        );
    }
    if context.json {
        output::remark(&describe::call(&call));
    } else {
        output::print(&describe::call(&call))?;
    }
    if yes {
        return Ok(digest);
    }
    if !io::stdin().is_terminal() {
        return Err(format!("nothing was signed, since there is no terminal to ask at; add `--digest {digest}` to sign the call above").into());
    }
    let what = Some(text(&call, "amount.text"))
        .filter(|amount| !amount.is_empty())
        .unwrap_or("this call".into());
    output::remark(&format!("\nApprove {what}? [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        Ok(digest)
    } else {
        Err("nothing was signed".into())
    }
}
