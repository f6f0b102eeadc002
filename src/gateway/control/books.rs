//! The figures and the findings that a person may see.

use super::Control;
use crate::{
    domain::{
        books::StoredFinding,
        call::{Code, Refusal},
    },
    gateway::{
        books::{Books, MoneyReport, OUTSIDE_ACTION, ReportQuery},
        findings,
    },
    store::{CallFilter, FindingFilter, Split},
};

impl Control {
    pub async fn report(&self, query: &ReportQuery) -> Result<MoneyReport, Refusal> {
        self.become_reader().await?;
        let live = &self.live;
        MoneyReport::read(
            &self.gateway.store,
            &live.config,
            &live.policy,
            self.visibility(),
            query,
        )
        .await
    }

    /// With money that left outside the gateway.
    pub async fn books(&self, mut filter: CallFilter, split: Split) -> Result<Books<'_>, Refusal> {
        filter.visibility = self.visibility();
        self.become_reader().await?;
        Ok(Books::read(&self.gateway.store, &self.live.policy, &filter, split).await?)
    }

    /// What all the pages of a list come to.
    pub async fn books_of_list(&self, mut filter: CallFilter) -> Result<Books<'_>, Refusal> {
        filter.visibility = self.visibility();
        self.become_reader().await?;
        let store = &self.gateway.store;
        Ok(Books::of_calls(store, &self.live.policy, &filter, Split::default()).await?)
    }

    pub fn sees_findings(&self) -> bool {
        self.sees_action(OUTSIDE_ACTION)
    }

    /// A page of what `reconcile` has found, and where the next one starts.
    pub async fn findings(
        &self,
        filter: &FindingFilter,
    ) -> Result<(Vec<StoredFinding>, Option<String>), Refusal> {
        if !self.sees_findings() {
            return Err(Code::NotAuthorized.because(
                "Findings need the `auditor` or `admin` role, or a role that `sees` every refund.",
            ));
        }
        Ok(self.gateway.store.findings(filter).await?)
    }

    /// How many findings nobody has acknowledged, if this person may know.
    pub async fn open_findings(&self) -> Result<i64, Refusal> {
        if !self.sees_findings() {
            return Ok(0);
        }
        Ok(self.gateway.store.open_findings().await?)
    }

    /// Records this admin's explanation of the findings that an id names, and gives them back.
    pub async fn acknowledge(
        &self,
        id: &str,
        comment: &str,
    ) -> Result<Vec<StoredFinding>, Refusal> {
        self.require_admin()?;
        let store = &self.gateway.store;
        findings::acknowledge(store, &self.live, None, id, &self.person.name, comment).await
    }
}
