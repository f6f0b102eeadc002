//! Compiles what stands in for a tool while an agent is observed on a route that has none.

use std::{collections::BTreeMap, sync::Arc};

use super::Compiler;
use crate::{
    domain::{call::UNKNOWN_TOOL, money::Units, redact, wire::form::ListStyle},
    policy::{
        Identities, Schema, Tool,
        config::UpstreamConfig,
        derive::former::Former,
        expr::Functions,
        file::Body,
        observe::{AccountPlaces, UnknownRoutes},
        yaml::{Place, Source},
    },
};

impl Compiler<'_> {
    /// Every upstream gets them, since a stored call may outlast the observation.
    pub(super) fn unknown_routes(
        &mut self,
        tools: &[Arc<Tool>],
        identities: &Arc<Identities>,
        policy_hash: &str,
    ) -> BTreeMap<String, Arc<UnknownRoutes>> {
        let mut all = BTreeMap::new();
        for (name, upstream) in &self.config.upstreams {
            let known = tools.iter().filter(|tool| tool.upstream.name == *name);
            let known: Vec<_> = known.map(AsRef::as_ref).collect();
            let [read, write] = [true, false]
                .map(|read| self.stand_in(upstream, &known, read, identities, policy_hash));
            let (Some(read), Some(write)) = (read, write) else {
                continue;
            };
            let routes = UnknownRoutes {
                read: Arc::new(read),
                write: Arc::new(write),
                accounts: self.account_places(upstream, &known),
            };
            all.insert(name.clone(), Arc::new(routes));
        }
        all
    }

    fn account_places(&mut self, upstream: &UpstreamConfig, known: &[&Tool]) -> AccountPlaces {
        let settings = upstream.pack.as_ref().map(|pack| &pack.settings);
        let of_pack = settings.and_then(|settings| self.optional_expr(&settings.account));
        let prefix = settings.map(|settings| settings.account_prefix.clone());
        AccountPlaces::new(of_pack, prefix.unwrap_or_default(), known)
    }

    fn stand_in(
        &mut self,
        upstream: &Arc<UpstreamConfig>,
        known: &[&Tool],
        read: bool,
        identities: &Arc<Identities>,
        policy_hash: &str,
    ) -> Option<Tool> {
        let mut redaction = redact::Rules::default();
        for tool in known {
            redaction.add_hidden_by(&tool.redaction);
        }
        let repeats_names = known
            .iter()
            .any(|tool| tool.list_style == ListStyle::Repeat);
        let nowhere = Place::new(Source::new(UNKNOWN_TOOL, ""), 0..0);
        Some(Tool {
            name: UNKNOWN_TOOL.into(),
            description: None,
            action: UNKNOWN_TOOL.into(),
            upstream: upstream.clone(),
            routes: Vec::new(),
            graphql: None,
            read,
            schema: self.problems.keep(Schema::new(None, &[], &[], &nowhere))?,
            rules: Vec::new(),
            limits: Vec::new(),
            redaction,
            identities: identities.clone(),
            same_as: None,
            differs_from: Vec::new(),
            former: Former::default(),
            body: Body::Json,
            media_type: None,
            list_style: if repeats_names {
                ListStyle::Repeat
            } else {
                ListStyle::Brackets
            },
            query: None,
            judged_headers: known
                .iter()
                .flat_map(|tool| tool.judged_headers.clone())
                .collect(),
            is_pairwise: false,
            matcher: None,
            account: None,
            steps: Vec::new(),
            outcomes: self.outcomes(&[], upstream),
            provider_id: None,
            paid: None,
            authority: None,
            repeat: None,
            answers: Arc::default(),
            units: Units::default(),
            functions: Functions::new(Units::default(), self.globals.clone()),
            policy_hash: policy_hash.into(),
        })
    }
}
