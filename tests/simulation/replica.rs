//! One process of the gateway, with its own copy of the files. Its worker takes a turn only when it is asked to.

use std::{
    fs,
    io::{Read, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    files::{Files, WEBHOOK_SECRET},
    support::{BINARY, Connection, Json, Message, Output, PATIENCE, Process, Request, json, jwt},
};

/// The gateway closes a connection that has been idle for long.
const FRESH_FOR: Duration = Duration::from_secs(3);

pub struct Replica {
    pub files: Files,
    /// With one call to a page, a short history has long counts too.
    pub counts_slowly: bool,
    /// What the agent's entry has beyond what the first release knew.
    pub agent_settings: Json,
    folder: PathBuf,
    store: String,
    provider: String,
    loads: u32,
    running: Option<Running>,
}

struct Running {
    process: Process,
    /// The first release has no such hook. Its clock stands still, so its worker has nothing to do.
    turns: Option<UnixStream>,
    /// To the agents' listener and to the people's, each with when it was last used.
    connections: [Option<(Connection, Instant)>; 2],
}

/// Replaces a file at once, since a gateway may be reading it.
pub fn write(path: &Path, text: &str) {
    let temporary = path.with_file_name(".new");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&temporary, text).unwrap();
    fs::rename(temporary, path).unwrap();
}

impl Replica {
    /// The master key and the clock are in the folder above `folder`.
    pub fn new(folder: PathBuf, store: &str, provider: &str) -> Self {
        Self {
            files: Files::new(),
            counts_slowly: false,
            agent_settings: json!({}),
            folder,
            store: store.into(),
            provider: provider.into(),
            loads: 0,
            running: None,
        }
    }

    fn write_files(&mut self, is_for_first_release: bool) -> String {
        self.loads += 1;
        let marker = format!("marker-{}", self.loads);
        let policy = self.files.policy(is_for_first_release);
        let mut config = self.files.config(&self.store, &self.provider, &marker);
        if !is_for_first_release {
            let entry = &mut config["agents"][&self.files.agent];
            *entry = jwt::with(entry.take(), self.agent_settings.clone());
            config["secrets"]["resume"] = json!({ "env": "CALLBACK_SECRET" });
        }
        write(&self.folder.join("policies/exempt.csv"), &self.files.list());
        write(
            &self.folder.join("policies/policy.yaml"),
            &policy.to_string(),
        );
        write(
            &self.folder.join("config/tillkeeper.yaml"),
            &config.to_string(),
        );
        marker
    }

    pub fn kill(&mut self) {
        self.running = None;
    }

    fn command(&self, binary: &Path, line: &str) -> Command {
        let mut command = Command::new(binary);
        command
            .args(line.split_whitespace())
            .current_dir(&self.folder)
            .env_clear()
            .env("PROVIDER_KEY", "sk_simulation")
            .env("WEBHOOK_SECRET", WEBHOOK_SECRET)
            .env("CALLBACK_SECRET", "whsec_c2ltdWxhdGlvbg==")
            .env("TILLKEEPER_LOG", "warn")
            .env("TILLKEEPER_TEST_CLOCK", self.folder.join("../clock"));
        command
    }

    pub fn run(&self, line: &str) -> Output {
        Output::of(&mut self.command(Path::new(BINARY), line), "")
    }

    pub fn start(&mut self, first_release: Option<&Path>) {
        self.kill();
        self.write_files(first_release.is_some());
        let socket = self.folder.join(format!("turns-{}", self.loads));
        let listener = UnixListener::bind(&socket).unwrap();
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.folder.join("log"));
        let mut command = self.command(first_release.unwrap_or(Path::new(BINARY)), "serve");
        command
            .env("TILLKEEPER_TEST_TURNS", socket)
            .stderr(log.unwrap());
        if self.counts_slowly {
            command.env("TILLKEEPER_TEST_RECOUNT_CALLS", "1");
        }
        let (process, _) = Process::start(&mut command, "ready")
            .unwrap_or_else(|| panic!("it did not start:\n{}", self.log()));
        let turns = match first_release {
            Some(_) => None,
            None => Some(listener.accept().unwrap().0),
        };
        self.running = Some(Running {
            process,
            turns,
            connections: [None, None],
        });
    }

    /// Returns once `files` are in force.
    pub fn reload(&mut self) {
        let marker = self.write_files(false);
        self.running().process.signal("HUP");
        let began = Instant::now();
        while self
            .person(Request::new("", "GET /v1/freezes").by(&marker))
            .status
            != 200
        {
            assert!(
                began.elapsed() < PATIENCE,
                "the files were not loaded:\n{}",
                self.log()
            );
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn work(&mut self) {
        let Some(turns) = &mut self.running().turns else {
            return;
        };
        let worked = turns
            .write_all(b".")
            .and_then(|()| turns.read_exact(&mut [0]));
        assert!(worked.is_ok(), "the worker stopped:\n{}", self.log());
    }

    pub fn agent(&mut self, request: Request) -> Message {
        self.running().send(0, &request)
    }

    pub fn person(&mut self, request: Request) -> Message {
        self.running().send(1, &request)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    fn running(&mut self) -> &mut Running {
        self.running.as_mut().unwrap()
    }
}

impl Running {
    fn send(&mut self, listener: usize, request: &Request) -> Message {
        let mut connection = match self.connections[listener].take() {
            Some((connection, used)) if used.elapsed() < FRESH_FOR => connection,
            _ => Connection::open([&self.process.agents, &self.process.control][listener]),
        };
        let reply = connection.send(request);
        self.connections[listener] = Some((connection, Instant::now()));
        reply
    }
}
