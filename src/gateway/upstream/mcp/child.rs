//! A local MCP server: a child process that reads and writes one message a line.

use std::{collections::HashMap, env, io, path::Path, process::Stdio, sync::Arc};

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value as Json, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout, Command},
    sync::{Mutex, oneshot},
    time::timeout_at,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    domain::wire::mcp::{self, Message},
    gateway::upstream::{Credentials, Exchange, Outgoing, Reply, reply::Buffers},
    system::{body::SMALL_BYTES, memory::Lease},
};

/// The only variables that the program inherits. The master key and the store's URL are not for it.
const INHERITED: [&str; 4] = ["PATH", "HOME", "LANG", "TMPDIR"];

/// A running MCP server. The program is killed when this is dropped.
pub(super) struct Child {
    pipe: Arc<Pipe>,
    _reader: AbortOnDropHandle<()>,
}

/// The program's input, and the requests that wait for a line of its output.
struct Pipe {
    /// `None` after a write that did not finish.
    input: Mutex<Option<ChildStdin>>,
    /// By JSON-RPC id. `None` once the program's output has ended.
    waiting: parking_lot::Mutex<Option<HashMap<u64, oneshot::Sender<Line>>>>,
}

/// A line of output, and the room that it takes.
struct Line {
    bytes: Vec<u8>,
    lease: Lease,
}

/// Why a local MCP server could not be started.
#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    #[error("the command is empty")]
    EmptyCommand,
    #[error("cannot start `{program}`: {error}; check `command`")]
    CannotStart { program: String, error: io::Error },
    #[error("the program has no output")]
    NoOutput,
}

impl Child {
    /// Runs the command `words` in `folder`. A line of output longer than `buffers` allow ends it.
    pub fn start(
        words: &[String],
        folder: &Path,
        secrets: &[(String, SecretString)],
        buffers: Buffers,
    ) -> Result<Self, SpawnError> {
        let (program, arguments) = words.split_first().ok_or(SpawnError::EmptyCommand)?;
        let cannot_start = |error| SpawnError::CannotStart {
            program: program.clone(),
            error,
        };
        let path = if program.contains('/') {
            std::path::absolute(folder.join(program)).map_err(cannot_start)?
        } else {
            program.into()
        };
        let mut process = Command::new(path)
            .args(arguments)
            .current_dir(folder)
            .env_clear()
            .envs(
                INHERITED
                    .into_iter()
                    .filter_map(|name| Some((name, env::var_os(name)?))),
            )
            .envs(
                secrets
                    .iter()
                    .map(|(name, value)| (name, value.expose_secret())),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // It may print what policy redacts.
            .stderr(Stdio::null())
            // So that Ctrl-C does not end it in the middle of a payment.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(cannot_start)?;
        let output = process.stdout.take().ok_or(SpawnError::NoOutput)?;
        let pipe = Arc::new(Pipe {
            input: Mutex::new(process.stdin.take()),
            waiting: Some(HashMap::new()).into(),
        });
        let shared = pipe.clone();
        let reader = tokio::spawn(async move {
            let _process = process;
            shared.listen(output, &buffers).await;
            *shared.waiting.lock() = None;
        });
        Ok(Self {
            pipe,
            _reader: AbortOnDropHandle::new(reader),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.pipe.waiting.lock().is_none()
    }

    /// Writes one request, and waits for the line that responds to it.
    pub async fn exchange(&self, outgoing: Outgoing<'_>, credentials: &Credentials) -> Exchange {
        const ENDED: &str = "the program has ended; run its `command` by hand to see why";
        const NOT_READING: &str = "the program is not reading";
        let start_by = outgoing.start_by.min(outgoing.end_by);
        let Ok(credential) = credentials.current().await else {
            return Exchange::NotSent(NOT_READING.into());
        };
        let Ok(mut input) = timeout_at(start_by.into(), self.pipe.input.lock()).await else {
            return Exchange::NotSent(NOT_READING.into());
        };
        let response = self.pipe.expect_response(outgoing.awaits);
        if let Some(why) = outgoing.too_late() {
            return Exchange::NotSent(why.into());
        }
        let Some(response) = response else {
            return Exchange::NotSent(ENDED.into());
        };
        if input.is_none() {
            return Exchange::NotSent(ENDED.into());
        }

        // From here on, the request may have arrived.
        let exchange = async move {
            write_line(&mut input, &outgoing.request.body).await?;
            drop(input);
            let line = response.await.ok()?;
            Some(Reply::of_message(
                line.bytes.into(),
                line.lease,
                credential.secrets.clone(),
            ))
        };
        match timeout_at(outgoing.end_by.into(), exchange).await {
            Ok(Some(reply)) => Exchange::Answered(reply),
            Ok(None) => Exchange::Unknown(ENDED.into()),
            Err(_) => Exchange::Unknown("no answer in time".into()),
        }
    }
}

/// Writes one message. Half a line would spoil the next, so the pipe is put back only after a whole one.
async fn write_line(input: &mut Option<ChildStdin>, text: &str) -> Option<()> {
    let mut open = input.take()?;
    // JSON has line breaks only between its tokens.
    open.write_all((text.replace(['\r', '\n'], " ") + "\n").as_bytes())
        .await
        .ok()?;
    *input = Some(open);
    Some(())
}

impl Pipe {
    /// Where the response to `id` will arrive, or `None` if the output has ended. A notification has no id, and its
    /// receiver is closed at once.
    fn expect_response(&self, id: Option<u64>) -> Option<oneshot::Receiver<Line>> {
        let (sender, receiver) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        let waiting = waiting.as_mut()?;
        waiting.retain(|_, sender| !sender.is_closed());
        if let Some(id) = id {
            waiting.insert(id, sender);
        }
        Some(receiver)
    }

    /// Hands each response to its request. Returns when the output ends, or a line is too long.
    async fn listen(&self, output: ChildStdout, buffers: &Buffers) -> Option<()> {
        let mut output = BufReader::new(output);
        loop {
            let mut line = Vec::new();
            (&mut output)
                .take(buffers.max_bytes as u64 + 1)
                .read_until(b'\n', &mut line)
                .await
                .ok()?;
            line.pop_if(|last| *last == b'\n')?;
            let Some(message) = Message::read(&line) else {
                continue;
            };
            if let Some(id) = message.answers() {
                let sender = self.waiting.lock().as_mut()?.remove(&id);
                if let Some(sender) = sender {
                    // The next line is not read until this one has room. It may answer a write.
                    let lease = buffers.compartment.write_replies.lease();
                    if line.len() > SMALL_BYTES {
                        lease.resize(line.len()).await;
                    }
                    // The request may have given up.
                    sender.send(Line { bytes: line, lease }).ok();
                }
            } else if let Some(method) = &message.method
                && !message.id.is_null()
                && let Ok(mut input) = self.input.try_lock()
            {
                let response = response_to(method, &message.id);
                write_line(&mut input, &response.to_string()).await?;
            }
        }
    }
}

/// Our response to a request from the program. The gateway offers it nothing but `ping`.
fn response_to(method: &str, id: &Json) -> Json {
    if method == "ping" {
        return json!({ "jsonrpc": "2.0", "id": id, "result": {} });
    }
    let error = json!({ "code": mcp::NO_SUCH_METHOD, "message": "Not offered." });
    json!({ "jsonrpc": "2.0", "id": id, "error": error })
}
