//! Small sealed things that belong to people rather than calls: sessions, passkeys, challenges and links.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Store, StoreError, load,
    sql::{Row, params},
};
use crate::{
    domain::{audit::Record, time::Time, wire::json},
    policy::admit::ReadSet,
    system::clock,
};

impl Store {
    fn item_tag(&self, kind: &str, name: &str) -> Vec<u8> {
        self.vault().tagger.tag("item", [kind, name]).0.into()
    }

    /// The expiry is sealed too, so an edit of the column extends nothing.
    fn open_item<T: DeserializeOwned>(
        &self,
        tag: &[u8],
        rows: &[Row],
    ) -> Result<Option<T>, StoreError> {
        let open = |row: &Row| {
            load::unseal::<(Time, T)>(
                &self.vault(),
                "item",
                &hex::encode(tag),
                &row.get::<Vec<u8>>(0)?,
            )
        };
        Ok(rows
            .first()
            .map(open)
            .transpose()?
            .filter(|(until, _)| *until > clock::now())
            .map(|(_, item)| item))
    }

    pub async fn put_item(
        &self,
        kind: &str,
        name: &str,
        item: &impl Serialize,
        until: Time,
        record: Option<Record>,
    ) -> Result<(), StoreError> {
        let (tag, plain) = (self.item_tag(kind, name), json::write(&(until, item)));
        self.write(ReadSet::default(), move |transaction| {
            let sql = "INSERT INTO items VALUES (?, ?, ?) ON CONFLICT (tag) DO UPDATE SET expires_at = excluded.expires_at, sealed = excluded.sealed";
            let sealed = transaction.vault.seal("item", &hex::encode(&tag), plain.as_bytes());
            transaction.statements.push((sql, params![tag, until, sealed]));
            transaction.set.changes.records.extend(record);
        })
        .await
    }

    pub async fn item<T: DeserializeOwned>(
        &self,
        kind: &str,
        name: &str,
    ) -> Result<Option<T>, StoreError> {
        let tag = self.item_tag(kind, name);
        self.open_item(
            &tag,
            &self
                .shared
                .database
                .read(
                    "SELECT sealed FROM items WHERE tag = ?",
                    params![tag.clone()],
                )
                .await?,
        )
    }

    /// Only one caller, on any replica, gets it.
    pub async fn take_item<T: DeserializeOwned>(
        &self,
        kind: &str,
        name: &str,
    ) -> Result<Option<T>, StoreError> {
        let tag = self.item_tag(kind, name);
        self.open_item(
            &tag,
            &self
                .change_returning(
                    "DELETE FROM items WHERE tag = ? RETURNING sealed",
                    params![tag.clone()],
                )
                .await?,
        )
    }

    pub(super) async fn sweep_items(&self, now: Time) -> Result<(), StoreError> {
        if !self
            .shared
            .database
            .read(
                "SELECT 1 FROM items WHERE expires_at < ? LIMIT 1",
                params![now],
            )
            .await?
            .is_empty()
        {
            self.change_returning("DELETE FROM items WHERE expires_at < ?", params![now])
                .await?;
        }
        Ok(())
    }
}
