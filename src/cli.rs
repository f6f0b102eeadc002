//! The command line. Exit status: 0 done, 1 a check failed or a request was refused, 2 wrong usage.

mod approvals;
mod audit;
mod bridge;
mod calls;
mod client;
mod customer;
mod delegations;
mod demo;
mod describe;
mod doctor;
mod export;
mod init;
mod keys;
mod output;
mod passkeys;
mod policy;
mod reconcile;
mod report;
mod serve;

use std::{io, net::SocketAddr, path::PathBuf, process::ExitCode, sync::Arc};

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::{Builder, Runtime};

use crate::{
    gateway::live_config::LiveConfig,
    http::server::Role,
    policy::{Policy, config::Config},
    store::{Opening, Store},
};

/// The CEL parser recurses. Its depth is bounded, and this is room for that bound.
const STACK_BYTES: usize = 8 << 20;

/// What a command returns. Its error is only ever printed, so any kind will do.
type Done<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// A policy gateway between AI agents and payment APIs.
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with `tillkeeper demo`, then `tillkeeper init`.\n\
        `approvals`, `delegations`, `calls`, `freeze` and `unfreeze` talk to a running gateway, through TILLKEEPER_URL and TILLKEEPER_TOKEN."
)]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Context {
    /// The configuration file
    #[arg(
        long,
        global = true,
        env = "TILLKEEPER_CONFIG",
        value_name = "FILE",
        default_value = "config/tillkeeper.yaml",
        display_order = 90
    )]
    config: PathBuf,
    /// Print data as JSON
    #[arg(long, global = true, display_order = 91)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a mock shop and the gateway offline, with example calls made
    Demo(demo::Options),
    /// Write a working configuration, policies, master key and first tokens
    Init(init::Options),
    /// Run both listeners and the worker
    Serve {
        /// Leave approved calls, expiry and resends to a separate `worker` (PostgreSQL only)
        #[arg(long)]
        no_worker: bool,
    },
    /// Run only the worker (PostgreSQL only)
    Worker {
        /// Serve /healthz, /readyz and /metrics here
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// Create the store, or bring it up to date
    #[command(
        after_help = "To move to PostgreSQL, stop the gateway, name the new store, and run:\n  tillkeeper migrate --from data/tillkeeper.db"
    )]
    Migrate {
        /// Move this SQLite store into the configured PostgreSQL one, which must be empty
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
    },
    /// Check the configuration, key, store, secrets, upstreams and clock
    Doctor,
    /// Serve the gateway's MCP endpoint over standard input and output, for desktop clients
    #[command(
        after_help = "Set TILLKEEPER_TOKEN to the agent's token, and TILLKEEPER_URL to the agents' listener."
    )]
    Mcp,
    /// Print a new token and its digest
    Token,
    /// Keep providers' keys in the vault
    #[command(subcommand)]
    Secret(keys::Secret),
    /// Rotate the master key or the signing key
    #[command(subcommand)]
    Key(keys::Key),
    /// Check, test, explain and backtest policy
    Policy(policy::Options),
    /// Decide the calls that are held
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Let someone sign with your role while you are away
    #[command(subcommand)]
    Delegations(delegations::Command),
    /// Look at calls, and cancel, renew or resolve them
    #[command(subcommand)]
    Calls(calls::Command),
    /// Enrol and remove people's passkeys
    #[command(subcommand)]
    Passkey(passkeys::Command),
    /// Refuse new writes and send nothing, on every replica
    Freeze(calls::Freeze),
    /// Lift a freeze
    Unfreeze(calls::Unfreeze),
    /// Say how much was paid, reversed or refused in a period
    Report(report::Options),
    /// Export or erase one customer's details
    #[command(subcommand)]
    Customer(customer::Command),
    /// Export, verify, follow and prune the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Compare a provider's refunds with ours
    Reconcile(reconcile::Options),
    /// Write a consistent copy of a SQLite store
    Backup { file: PathBuf },
    /// After a restore: freeze writes, mark every open write unknown, and start a new log origin
    Restored,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Context {
    fn load(&self) -> Done<Config> {
        Ok(Config::load(&self.config).map_err(|problems| problems.render())?)
    }

    async fn store(&self, opening: Opening) -> Done<Store> {
        Ok(Store::open(&self.load()?, opening).await?)
    }

    /// The store, and the policy under the names that the store knows.
    async fn store_and_policy(&self, config: &Config) -> Done<(Store, Policy)> {
        let store = Store::open(config, Opening::Existing).await?;
        let policy = Policy::load_with(config, &store.memory().await?)
            .map_err(|problems| problems.render())?;
        Ok((store, policy))
    }
}

/// The files and secrets as a server would have them, for a command that works beside one.
async fn live_config(store: &Store, config: Config, policy: Policy) -> Done<LiveConfig> {
    let secrets = store.secrets().await?;
    let tagger = &store.vault().tagger;
    let live = LiveConfig::new(
        config,
        Arc::new(policy),
        &secrets,
        tagger,
        None,
        store.now(),
    )?;
    store.set_surroundings(live.surroundings());
    Ok(live)
}

/// Runs the command on the command line, and returns its exit status.
pub fn main() -> ExitCode {
    let Cli { context, command } = Cli::parse();
    let is_server = matches!(command, Command::Serve { .. } | Command::Worker { .. });
    let _telemetry = match crate::system::telemetry::start(is_server) {
        Ok(telemetry) => telemetry,
        Err(why) => return output::fail(&*Box::<dyn std::error::Error>::from(why)),
    };
    let runtime = match runtime(is_server) {
        Ok(runtime) => runtime,
        Err(error) => return output::fail(&error),
    };
    let result = runtime.block_on(run(&context, command));
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => output::fail(&*error),
    }
}

fn runtime(is_server: bool) -> io::Result<Runtime> {
    let has_one_core = || std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder = if is_server && has_one_core() {
        // This scheduler takes many calls through each step together, which is much kinder to one core's caches.
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    builder.thread_stack_size(STACK_BYTES).enable_all().build()
}

async fn run(context: &Context, command: Command) -> Done {
    match command {
        Command::Demo(options) => demo::run(options).await,
        Command::Init(options) => init::run(context, &options),
        Command::Serve { no_worker } => {
            let role = if no_worker {
                Role::NoWorker
            } else {
                Role::Everything
            };
            serve::run(context, role).await
        }
        Command::Worker { listen } => serve::run(context, Role::Worker(listen)).await,
        Command::Migrate { from } => serve::migrate(context, from).await,
        Command::Doctor => doctor::run(context).await,
        Command::Mcp => bridge::run(context).await,
        Command::Token => keys::token(context),
        Command::Secret(command) => keys::secret(context, command).await,
        Command::Key(command) => keys::key(context, command).await,
        Command::Policy(options) => policy::run(context, options).await,
        Command::Approvals(command) => approvals::run(context, command).await,
        Command::Delegations(command) => delegations::run(context, command).await,
        Command::Calls(command) => calls::run(context, command).await,
        Command::Passkey(command) => passkeys::run(context, command).await,
        Command::Freeze(options) => calls::freeze(context, options).await,
        Command::Unfreeze(options) => calls::unfreeze(context, options).await,
        Command::Audit(command) => audit::run(context, command).await,
        Command::Report(options) => report::run(context, options).await,
        Command::Customer(command) => customer::run(context, command).await,
        Command::Backup { file } => serve::backup(context, &file).await,
        Command::Reconcile(options) => reconcile::run(context, options).await,
        Command::Restored => serve::restored(context).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tillkeeper", &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
    }
}
