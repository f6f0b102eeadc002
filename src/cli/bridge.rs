//! `tillkeeper mcp`: passes each line of standard input to the MCP endpoint, unchanged, and prints the answer.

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

pub async fn run(context: &Context) -> Done {
    let client = Arc::new(Client::of_listener(context, true)?);
    let (mut input, mut under_way) = (BufReader::new(tokio::io::stdin()), JoinSet::new());
    loop {
        let mut line = Vec::new();
        match (&mut input)
            .take(LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await? as u64
        {
            0 => break,
            LINE_BYTES => return Err("a message is larger than 64 MiB".into()),
            _ if line.trim_ascii().is_empty() => continue,
            _ => {}
        }
        if under_way.len() >= AT_ONCE {
            under_way.join_next().await;
        }
        let client = client.clone();
        under_way.spawn(async move {
            if let Some(answer) = pass(&client, line).await {
                writeln!(
                    std::io::stdout().lock(),
                    "{}",
                    answer.replace(['\r', '\n'], " ")
                )
                .ok();
            }
        });
    }
    under_way.join_all().await;
    Ok(())
}

async fn pass(client: &Client, line: Vec<u8>) -> Option<String> {
    let message: Json = serde_json::from_slice(&line).unwrap_or_default();
    let (method, params) = (message["method"].as_str(), &message["params"]);
    let name = method
        .and_then(mcp::named_by)
        .and_then(|key| params[key].as_str());
    let mut request = client
        .request(Method::POST, "/_tillkeeper/mcp")
        .header("content-type", "application/json");
    for (header, value) in [
        (
            mcp::VERSION_HEADER,
            params["_meta"][mcp::VERSION_KEY].as_str(),
        ),
        ("mcp-method", method),
        ("mcp-name", name),
    ] {
        request = value.into_iter().fold(request, |request, value| {
            request.header(header, mcp::encode_header(value))
        });
    }
    let problem = match net::fetch(request.body(line), REPLY_BYTES).await {
        Ok((202, _)) => return None,
        Ok((_, body)) if body.contains(r#""jsonrpc":"2.0""#) => return Some(body),
        Ok((404, _)) => "That address is not an agents' listener.".into(),
        Ok((status, body)) => {
            let error = serde_json::from_str::<Json>(&body).unwrap_or_default();
            format!(
                "The gateway answered {status}. {}",
                error["error"]["message"].as_str().unwrap_or_default()
            )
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
