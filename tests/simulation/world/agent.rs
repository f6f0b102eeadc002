//! What the agent does.

use super::World;
use crate::{
    files::Files,
    judge::Verdict,
    steps::{Door, How, Want},
    support::{Json, Request, json},
};

impl World<'_> {
    /// With no key, it makes a new one.
    pub(super) fn ask(&mut self, want: Want, key: Option<String>, how: How) -> Verdict {
        // A retry of an approved call waits for the worker, which is not running.
        if self
            .calls
            .iter()
            .any(|call| call.want == want && call.state == "approved")
        {
            return Ok(());
        }
        let key = key.unwrap_or(format!("key-{}", self.requests.len()));
        self.requests.push((want, key.clone()));
        self.provider.books().moods[want.order] = Some(how.mood);

        let place = if how.to_second_replica {
            self.replicas.len() - 1
        } else {
            0
        };
        let replica = &mut self.replicas[place];
        let number = self.requests.len();
        let mut request = request(&replica.files, want, &key, how.door).by("bot");
        if self.first_release.is_none() {
            request = self.conversations.dress(request, number);
        }
        let reply = replica.agent(request).json;
        let told = match how.door {
            Door::Mcp => &reply["result"]["structuredContent"],
            _ => &reply,
        };
        let error = &told["error"];
        let word = error["code"]
            .as_str()
            .or(error.as_str())
            .or(told["state"].as_str());
        let word = word.unwrap_or("succeeded");
        self.verdict.push(format!("the agent is told {word}"));
        self.count(&format!("told {word}"));
        self.find_new_call(want, None)?;
        if self.first_release.is_none() {
            self.note_waiting(number, if error.is_object() { error } else { told })?;
        }

        if word == "unavailable" && self.is_throttled {
            return Ok(());
        }
        if matches!(
            word,
            "unavailable" | "invalid_request" | "unknown_tool" | "unauthenticated"
        ) || told.is_null()
        {
            return Err(format!("a good request was refused: {reply}"));
        }
        if word == "frozen" && !self.judge.is_frozen {
            return Err(format!("told something false: {reply}"));
        }
        match told {
            _ if error.is_object() => self.check_told(error),
            _ if error.is_string() => Ok(()),
            call if call["state"].is_string() => self.check_told(call),
            own_reply => self.judge.check_reply(own_reply, want.order),
        }
    }

    pub(super) fn poll(&mut self, back: usize) -> Verdict {
        // Now and then it asks after a call from long ago.
        let back = if back > 2 { back * 10 } else { back };
        let states = [
            "denied",
            "pending_approval",
            "succeeded",
            "failed",
            "outcome_unknown",
            "expired",
        ];
        let Some(index) = self.nth_call(&states, back) else {
            return Ok(());
        };
        let line = format!("GET /_tillkeeper/calls/{}", self.calls[index].id);
        let reply = self.replicas[0].agent(Request::new("", &line).by("bot"));
        if reply.status != 200 {
            return Err(format!("a good request was refused: {reply}"));
        }
        self.check_told(&reply.json)?;
        self.view(index).map(drop)
    }

    pub(super) fn cancel(&mut self, back: usize) -> Verdict {
        let Some(index) = self.nth_call(&["pending_approval", "approved"], back) else {
            return Ok(());
        };
        let line = format!("POST /_tillkeeper/calls/{}/cancel", self.calls[index].id);
        self.replicas[0].agent(Request::new("", &line).by("bot"));
        self.view(index).map(drop)
    }
}

fn request(files: &Files, want: Want, key: &str, door: Door) -> Request {
    let order = format!("o-{}", want.order);
    let mut args = json!({ "order": order });
    if let Some(dollars) = want.dollars {
        args["amount"] = json!(dollars);
    }
    let post = |path: String| Request::new("", &format!("POST {path}")).key(key);
    let repayments = format!("/{}/v1/repayments", files.upstream);
    match (door, want.dollars) {
        (Door::JsonWithCents, Some(dollars)) => post(repayments).json(format!(
            r#"{{ "order": "{order}", "amount": {dollars}.00 }}"#
        )),
        (Door::Json | Door::JsonWithCents, _) => post(repayments).json(args),
        (Door::Form, dollars) => {
            let upstream = files.twin.as_ref().unwrap_or(&files.upstream);
            let form = dollars.map_or(String::new(), |dollars| format!("amount={dollars}"));
            post(format!("/{upstream}/v1/orders/{order}/repay")).form(&form)
        }
        (Door::ByName, _) => post(format!("/_tillkeeper/tools/{}", files.json_tool)).json(args),
        (Door::Mcp, _) => over_mcp(&files.json_tool, args, key),
    }
}

fn over_mcp(tool: &str, mut args: Json, key: &str) -> Request {
    args["_tillkeeper"] = json!({ "key": key });
    let about = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
    let params = json!({ "name": tool, "arguments": args, "_meta": about });
    Request::new("", "POST /_tillkeeper/mcp")
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", "tools/call")
        .header("mcp-name", tool)
        .json(json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }))
}
