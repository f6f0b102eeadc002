//! The demo: a set-up of its own, the mock shop, the gateway, and a tour of five calls.

mod history;
mod shop;

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use http::Method;
use serde_json::json;
use tokio::net::TcpListener;

use super::{
    Done,
    describe::text,
    init::{self, SHOP},
    output::print,
};
use crate::{
    domain::wire::{Shape, json},
    http::server::{Role, Server},
    policy::config::Config,
    store::{Opening, Store},
    system::net,
};

/// With these set, the demo would write to a real store.
const OVERRIDES: [&str; 2] = ["DATABASE_URL", "TILLKEEPER_MASTER_KEY"];
/// The example's ports: agents, control and shop.
const PORTS: [u16; 3] = [8080, 8081, 9000];

#[derive(clap::Args)]
pub struct Options {
    /// Where the demo keeps its files
    #[arg(long, default_value = "tillkeeper-demo")]
    dir: PathBuf,
    /// Stop after the example calls
    #[arg(long)]
    once: bool,
    /// Take any free ports, rather than 8080, 8081 and 9000 where those are free
    #[arg(long)]
    any_ports: bool,
    /// Run only the mock shop, for a set-up made by `init`
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "9000", conflicts_with_all = ["dir", "once", "any_ports"])]
    shop_only: Option<u16>,
}

async fn listen(port: u16) -> Done<TcpListener> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .map_err(|error| {
            format!("cannot listen on port {port}: {error}; is a demo running already?")
        })?)
}

pub async fn run(options: Options) -> Done {
    if let Some(port) = options.shop_only {
        let listener = listen(port).await?;
        print(&format!(
            "The mock shop is at http://{}, and its key is {}.",
            listener.local_addr()?,
            shop::KEY
        ))?;
        return Ok(shop::serve(listener, Default::default()).await?);
    }
    if OVERRIDES.iter().any(|name| env::var_os(name).is_some()) {
        let mut again = Command::new(env::current_exe()?);
        return Err(OVERRIDES
            .iter()
            .fold(&mut again, |again, name| again.env_remove(name))
            .args(env::args_os().skip(1))
            .exec()
            .into());
    }
    let path = options.dir.join(init::CONFIG);
    let is_new = !path.exists();
    if is_new {
        create(&options).await?;
    }
    let not_ours = || {
        format!(
            "{} was not made by the demo; name another folder with --dir",
            options.dir.display()
        )
    };
    let config = Config::load(&path).map_err(|problems| problems.render())?;
    let shop = config
        .upstreams
        .get("shop")
        .and_then(|shop| shop.url.strip_prefix("http://")?.parse::<SocketAddr>().ok());
    let shop = shop
        .filter(|_| options.dir.join(".demo").exists())
        .ok_or_else(not_ours)?;
    let books = std::sync::Arc::default();
    tokio::spawn(shop::serve(
        listen(shop.port()).await?,
        std::sync::Arc::clone(&books),
    ));
    let with_history = is_new && !options.once;
    crate::system::clock::turn_back(if with_history {
        history::LENGTH
    } else {
        Duration::ZERO
    });
    Store::open(&config, Opening::Create)
        .await?
        .set_secret("shop-key".into(), Some(shop::KEY.into()))
        .await?;

    let server = Server::start(&path, Role::Everything).await?;
    let tokens = fs::read_to_string(options.dir.join(init::TOKENS)).map_err(|_| not_ours())?;
    let [agents, control] =
        [&server.agents_url, &server.control_url].map(|url| url.clone().unwrap_or_default());
    let tour = Tour {
        client: net::client(None, Duration::from_secs(30))?,
        agents,
        control,
        shop: format!("http://{shop}"),
        tokens,
    };
    if with_history {
        history::play(&tour).await?;
        books.lock().reset_counts();
    }
    tour.run(&options.dir).await?;
    if options.once {
        server.stop().await;
        return Ok(());
    }
    print("\nRunning. Press Ctrl-C to stop.")?;
    Ok(server.run().await?)
}

async fn create(options: &Options) -> Done {
    let (mut config, mut taken) = (SHOP.config.to_owned(), Vec::new());
    for usual in PORTS {
        let listener = match listen(if options.any_ports { 0 } else { usual }).await {
            Ok(listener) => listener,
            Err(_) => listen(0).await?,
        };
        config = config.replace(
            &format!("127.0.0.1:{usual}"),
            &listener.local_addr()?.to_string(),
        );
        taken.push(listener);
    }
    SHOP.write(&options.dir, &config)?;
    Ok(fs::write(options.dir.join(".demo"), "")?)
}

struct Tour {
    client: reqwest::Client,
    agents: String,
    control: String,
    shop: String,
    tokens: String,
}

impl Tour {
    fn token(&self, name: &str) -> &str {
        self.tokens
            .lines()
            .find_map(|line| line.strip_prefix(&init::variable(name))?.strip_prefix('='))
            .unwrap_or_default()
    }

    /// Makes one call as the agent, prints what came back, and returns the id of a call that was held.
    async fn step(
        &self,
        title: &str,
        method: Method,
        path: &str,
        body: Option<serde_json::Value>,
    ) -> Done<Option<String>> {
        let mut request = self
            .client
            .request(method.clone(), format!("{}/shop{path}", self.agents))
            .bearer_auth(self.token("support-bot"));
        if let Some(body) = &body {
            request = request.json(body);
        }
        let (status, reply) = net::fetch(request, net::SMALL_REPLY_BYTES).await?;
        let error = json::parse(&reply, Shape::TRUSTED)?
            .get("error")
            .cloned()
            .unwrap_or_default();
        let shown = if error.as_map().is_none() {
            reply
        } else {
            format!("{}: {}", text(&error, "code"), text(&error, "message"))
        };
        print(&format!(
            "\n{title}\n   {method} /shop{path} {}\n   {status} {shown}",
            body.map(|body| body.to_string()).unwrap_or_default()
        ))?;
        Ok((text(&error, "code") == "approval_required").then(|| text(&error, "call")))
    }

    async fn run(&self, folder: &Path) -> Done {
        let Self {
            agents,
            control,
            shop,
            ..
        } = self;
        print(&format!(
            "agents:  {agents}\ncontrol: {control}\nshop:    {shop} (a mock; every order is of 300 USD)\nfiles:   {}",
            folder.display()
        ))?;
        // Other orders on each run, since the same refund twice in a day is a duplicate.
        let first = rand::random_range(100..shop::HISTORY_FROM - 9);
        let refund = |order: u32, amount: u32| {
            Some(json!({ "order_id": format!("o-{order}"), "amount": amount }))
        };
        self.step(
            "1. A small refund",
            Method::POST,
            "/refunds",
            refund(first, 40),
        )
        .await?;
        let held = self
            .step(
                "2. A refund of 240 USD",
                Method::POST,
                "/refunds",
                refund(first + 1, 240),
            )
            .await?;
        self.step(
            "3. A refund of more than was paid",
            Method::POST,
            "/refunds",
            refund(first + 2, 9000),
        )
        .await?;
        self.step("4. Reading a customer", Method::GET, "/customers/c-1", None)
            .await?;
        self.step(
            "5. Deleting a customer",
            Method::DELETE,
            "/customers/c-1",
            None,
        )
        .await?;

        let counts = json::parse(
            &net::fetch(
                self.client.get(format!("{shop}/counts")),
                net::SMALL_REPLY_BYTES,
            )
            .await?
            .1,
            Shape::TRUSTED,
        )?;
        let [refunds, deletes] =
            ["refunds", "deletes"].map(|kind| text(&counts, kind).parse().unwrap_or(0u64));
        print(&format!(
            "\nThe shop has received {} and {}.",
            super::output::count(refunds, "refund"),
            super::output::count(deletes, "delete")
        ))?;
        if let Some(id) = held {
            let program = env::args().next().unwrap_or("tillkeeper".into());
            print(&format!(
                "\nApprove the held refund from another terminal, in this folder:\n\n  \
                 export TILLKEEPER_URL={control} TILLKEEPER_TOKEN={}\n  \
                 {program} approvals list\n  {program} approvals approve {id}\n  curl {shop}/counts",
                self.token("lead-2")
            ))?;
        }
        print(&format!(
            "\nOr open the console at {}, and sign in with that token, which is lead-2's.\n\
             ops-1 sees every call, the log and the whole dashboard: {}\n\
             The agent's token is {}; {} has them all.",
            control.replace("127.0.0.1", "localhost"),
            self.token("ops-1"),
            self.token("support-bot"),
            folder.join(init::TOKENS).display()
        ))
    }
}
