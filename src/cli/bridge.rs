//! `tillkeeper mcp`: passes each line of standard input to the MCP endpoint, unchanged, and prints the reply.

use std::{io::Write, sync::Arc};

use http::Method;
use serde_json::{Value as Json, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    task::JoinSet,
};

use super::{
    Context, Done,
    client::{Client, REPLY_BYTES},
};
use crate::{domain::wire::mcp, system::net};

/// The most that `bounds.request_bytes` can be.
const LINE_BYTES: u64 = 64 << 20;
const AT_ONCE: usize = 64;

/// Relays messages until standard input ends, then waits for those still under way.
pub async fn run(context: &Context) -> Done {
    let client = Arc::new(Client::of_listener(context, true)?);
    let mut input = BufReader::new(tokio::io::stdin());
    let mut under_way = JoinSet::new();
    loop {
        let mut line = Vec::new();
        let mut bounded = (&mut input).take(LINE_BYTES);
        let length = bounded.read_until(b'\n', &mut line).await?;
        if length == 0 {
            break;
        }
        if length as u64 == LINE_BYTES {
            return Err("a message is larger than 64 MiB".into());
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        if under_way.len() >= AT_ONCE {
            under_way.join_next().await;
        }
        let client = client.clone();
        under_way.spawn(async move {
            if let Some(reply) = pass(&client, line).await {
                let reply = reply.replace(['\r', '\n'], " ");
                writeln!(std::io::stdout().lock(), "{reply}").ok();
            }
        });
    }
    under_way.join_all().await;
    Ok(())
}

/// A request to the MCP endpoint, with the headers that mirror parts of the message.
fn request_for(client: &Client, message: &Json) -> reqwest::RequestBuilder {
    let method = message["method"].as_str();
    let params = &message["params"];
    let version = params["_meta"][mcp::VERSION_KEY].as_str();
    let name = method
        .and_then(mcp::named_by)
        .and_then(|key| params[key].as_str());
    let mut request = client
        .request(Method::POST, "/_tillkeeper/mcp")
        .header("content-type", "application/json");
    for (header, value) in [
        (mcp::VERSION_HEADER, version),
        ("mcp-method", method),
        ("mcp-name", name),
    ] {
        if let Some(value) = value {
            request = request.header(header, mcp::encode_header(value));
        }
    }
    request
}

/// Sends one message, and returns the reply to print. A notification has none.
async fn pass(client: &Client, line: Vec<u8>) -> Option<String> {
    // A line that is not JSON is sent all the same, so that the gateway words the error.
    let message: Json = serde_json::from_slice(&line).unwrap_or(Json::Null);
    let request = request_for(client, &message).body(line);
    let problem = match net::fetch(request, REPLY_BYTES).await {
        Ok((202, _)) => return None,
        Ok((_, body)) if body.contains(r#""jsonrpc":"2.0""#) => return Some(body),
        Ok((404, _)) => "That address is not an agents' listener.".into(),
        Ok((status, body)) => {
            // A proxy in between may reply with something that is not JSON.
            let reply: Json = serde_json::from_str(&body).unwrap_or(Json::Null);
            let reason = reply["error"]["message"].as_str().unwrap_or("");
            format!("The gateway answered {status}. {reason}")
        }
        Err(why) => format!(
            "No answer from the gateway ({why}). A call may have run: retry it only with the same key."
        ),
    };
    super::output::remark(&format!(
        "{problem} Check TILLKEEPER_URL and TILLKEEPER_TOKEN."
    ));
    let error = json!({ "code": mcp::INTERNAL_ERROR, "message": problem });
    Some(json!({ "jsonrpc": "2.0", "id": message.get("id")?, "error": error }).to_string())
}
