//! Describes a policy's meters to the lineage, and finds the earlier ones that can stand in for them.

use std::collections::BTreeMap;

use super::{Compiler, METER_VERSION};
use crate::{
    domain::{call::Tag, time::millis},
    policy::{
        Tool,
        lineage::meters::{Definition, Kin},
    },
};

impl Tool {
    pub(super) fn id(&self) -> &str {
        self.identities.tools.id(&self.name)
    }
}

impl Compiler<'_> {
    /// Notes a definition for later files, and returns its kin among those of earlier ones.
    pub(super) fn kin_of(&mut self, definition: Definition, tools: &[Tool]) -> Vec<Kin> {
        let find = |id: &str| tools.iter().find(|tool| tool.id() == id);
        let used = &self.memory.used_tools;
        // The store knows only which tools have made a write.
        let has_no_calls = |id: &str| {
            find(id).is_some_and(|tool| {
                let mut ids = tool.identities.tools.ids(&tool.name).into_iter();
                !tool.read && ids.all(|id| !used.contains(id))
            })
        };
        let kin = self
            .memory
            .kin_of(&definition, has_no_calls, |id| find(id).is_some());
        self.meters.push(definition);
        kin
    }

    /// The meter of how calls are tagged, and the earlier ones that tagged them alike and at least as far back.
    pub(super) fn tag_meter(&mut self, tools: &[Tool]) -> (Tag, Vec<Tag>) {
        let mut whole = Vec::new();
        let mut by_tool = BTreeMap::new();
        for tool in tools.iter().filter(|tool| !tool.read) {
            let texts = tool.tagging_definition();
            by_tool.insert(tool.id().to_owned(), Tag::of(&texts));
            whole.extend(texts);
        }
        whole.push(METER_VERSION.into());
        let meter = Tag::of(&whole);
        let window_ms = tools
            .iter()
            .filter_map(Tool::repeat_window)
            .max()
            .map_or(0, millis);
        let definition = Definition {
            meter,
            shape: Tag::of(&["tags".to_owned(), METER_VERSION.to_owned()]),
            window_ms,
            tools: by_tool,
        };
        let kin = self.kin_of(definition, tools).into_iter();
        let far_enough = kin.filter(|kin| kin.window_ms >= window_ms);
        (meter, far_enough.map(|kin| kin.meter).collect())
    }
}
