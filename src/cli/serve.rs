//! Commands that run the server, or look after its store.

use std::{fs, path::Path};

use serde_json::json;

use super::{Context, Done, output};
use crate::{
    gateway::maintenance::{self, Restored},
    http::server::{Role, Server},
    policy::config::StoreAddress,
    store::Opening,
    system::{faults, files},
};

pub async fn run(context: &Context, role: Role) -> Done {
    let server = Server::start(&context.config, role).await?;
    if let Some(warning) = faults::WARNING {
        tracing::warn!("{warning}");
    }
    let urls = [
        ("agents", &server.agents_url),
        ("control", &server.control_url),
    ];
    let lines: String = urls
        .iter()
        .filter_map(|(name, url)| Some(format!("{name}: {}\n", url.as_ref()?)))
        .collect();
    output::print(&format!("{lines}ready"))?;
    Ok(server.run().await?)
}

pub async fn migrate(context: &Context, from: Option<std::path::PathBuf>) -> Done {
    if let Some(from) = from {
        let moved = crate::store::Store::move_in(&context.load()?.fixed, &from).await?;
        if moved.was_moved_before {
            output::remark(
                "note: this file was moved before and may be out of date, so it is treated as a restore.",
            );
            restored(context).await?;
        }
        return output::print(&format!(
            "Moved {}. {} will not serve again.",
            output::count(moved.rows, "row"),
            from.display()
        ));
    }
    context.store(Opening::Migrate).await?.check().await?;
    output::print("The store is up to date.")
}

pub async fn backup(context: &Context, file: &Path) -> Done {
    if matches!(context.load()?.fixed.store, StoreAddress::Postgres(_)) {
        return Err(
            "`backup` copies a SQLite store; for PostgreSQL use `pg_dump` or your provider's backups".into(),
        );
    }
    let store = context.store(Opening::Existing).await?;
    let copy = files::create_private(file)
        .map_err(|error| format!("cannot create {}: {error}; name a new file", file.display()))?;
    store
        .backup(file)
        .await
        .inspect_err(|_| drop(fs::remove_file(file)))?;
    copy.sync_all()?;
    output::print(&format!(
        "Wrote {}. It opens only with today's master key, so keep that too, somewhere else.",
        file.display()
    ))
}

pub async fn restored(context: &Context) -> Done {
    let store = context.store(Opening::Alone).await?;
    let Restored { freeze, unknown } = maintenance::restored(&store).await?;
    let text = format!(
        "Writes are frozen, the log has a new origin, and {} now unknown.\n\
         Repeat each `passkey remove`, `secret set` and `key rotate` made since the backup, which has undone them.\n\
         Start the gateway, compare `tillkeeper calls list --state outcome_unknown` with the provider, and resolve each call.\n\
         Limits and repeat checks do not know of calls made after the backup. When you are ready: tillkeeper unfreeze {freeze}",
        output::count(unknown, "open write") + if unknown == 1 { " is" } else { " are" }
    );
    context.show(&json!({ "freeze": freeze, "unknown": unknown }), text)
}
