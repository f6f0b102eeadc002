//! A local MCP server: a child process that reads and writes one message a line.

use std::{collections::HashMap, env, path::PathBuf, process::Stdio, sync::Arc, time::Instant};

use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout, Command},
    sync::{Mutex, oneshot},
    time::timeout_at,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    domain::wire::mcp::{self, Message},
    gateway::upstream::{Credentials, Exchange, Outgoing, Reply, reply::LARGE_REPLIES},
    system::body::Buffered,
};

/// All that it inherits. The master key and the store's URL are not for it.
const INHERITED: [&str; 4] = ["PATH", "HOME", "LANG", "TMPDIR"];

pub(super) struct Child {
    pipe: Arc<Pipe>,
    _reader: AbortOnDropHandle<()>,
}

struct Pipe {
    /// `None` after a write that did not finish.
    input: Mutex<Option<ChildStdin>>,
    /// `None` once the program's output has ended.
    waiting: parking_lot::Mutex<Option<HashMap<u64, oneshot::Sender<Vec<u8>>>>>,
}

impl Child {
    pub fn start(
        (words, folder): &(Vec<String>, PathBuf),
        secrets: &[(String, SecretString)],
        max: usize,
    ) -> Result<Self, String> {
        let (program, arguments) = words.split_first().ok_or("the command is empty")?;
        let path = if program.contains('/') {
            std::path::absolute(folder.join(program)).unwrap_or_default()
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
            .map_err(|error| format!("cannot start `{program}`: {error}; check `command`"))?;
        let output = process.stdout.take().ok_or("the program has no output")?;
        let pipe = Arc::new(Pipe {
            input: Mutex::new(process.stdin.take()),
            waiting: Some(HashMap::new()).into(),
        });
        let shared = pipe.clone();
        let reader = tokio::spawn(async move {
            let _process = process;
            shared.listen(output, max).await;
            shared.waiting.lock().take();
        });
        Ok(Self {
            pipe,
            _reader: AbortOnDropHandle::new(reader),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.pipe.waiting.lock().is_none()
    }

    pub async fn exchange(
        &self,
        Outgoing {
            request,
            awaits,
            start_by,
            end_by,
            ..
        }: Outgoing<'_>,
        credentials: &Credentials,
    ) -> Exchange {
        const ENDED: &str = "the program has ended; run its `command` by hand to see why";
        let start_by = start_by.min(end_by);
        let (Ok(credential), Ok(mut input)) = (
            credentials.current().await,
            timeout_at(start_by.into(), self.pipe.input.lock()).await,
        ) else {
            return Exchange::NotSent("the program is not reading".into());
        };
        let (sender, answer) = oneshot::channel();
        match &mut *self.pipe.waiting.lock() {
            _ if Instant::now() >= start_by => {
                return Exchange::NotSent("its time to start had passed".into());
            }
            Some(waiting) if input.is_some() => {
                waiting.retain(|_, sender| !sender.is_closed());
                waiting.extend(awaits.map(|id| (id, sender)));
            }
            _ => return Exchange::NotSent(ENDED.into()),
        }
        let exchange = async move {
            write_line(&mut input, &request.body).await?;
            drop(input);
            let (line, mut buffered) = (answer.await.ok()?, Buffered::default());
            buffered.grow_to(line.len(), &LARGE_REPLIES).await;
            buffered.bytes = line.into();
            Some(Reply::of_message(buffered, credential.secrets.clone()))
        };
        match timeout_at(end_by.into(), exchange).await {
            Ok(Some(reply)) => Exchange::Answered(reply),
            Ok(None) => Exchange::Unknown(ENDED.into()),
            Err(_) => Exchange::Unknown("no answer in time".into()),
        }
    }
}

/// Half a line would spoil the next, so the pipe is put back only after a whole one.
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
    /// Returns when the output ends, or a line is longer than `max`.
    async fn listen(&self, output: ChildStdout, max: usize) -> Option<()> {
        let mut output = BufReader::new(output);
        loop {
            let mut line = Vec::new();
            (&mut output)
                .take(max as u64 + 1)
                .read_until(b'\n', &mut line)
                .await
                .ok()?;
            line.pop_if(|last| *last == b'\n')?;
            let Some(message) = Message::read(&line) else {
                continue;
            };
            if let Some(id) = message.answers() {
                self.waiting
                    .lock()
                    .as_mut()?
                    .remove(&id)
                    .map(|sender| sender.send(line));
            } else if let (Some(method), false, Ok(mut input)) =
                (message.method, message.id.is_null(), self.input.try_lock())
            {
                let answer = match method.as_str() {
                    "ping" => json!({ "jsonrpc": "2.0", "id": message.id, "result": {} }),
                    _ => {
                        json!({ "jsonrpc": "2.0", "id": message.id, "error": { "code": mcp::NO_SUCH_METHOD, "message": "Not offered." } })
                    }
                };
                write_line(&mut input, &answer.to_string()).await?;
            }
        }
    }
}
