//! Compiles `repeats`, which say what happens when a write looks like an earlier one.

use std::{sync::Arc, time::Duration};

use super::{Claims, Compiler, cause::Consequence, named, names::Stage};
use crate::{
    domain::call::{Cause, Effect},
    policy::{Tool, config::duration, decide::Repeat, file::RepeatFile, yaml::At},
};

const DEFAULT_WINDOW: Duration = Duration::from_secs(86_400);

impl Compiler<'_> {
    /// Gives the default to each write that has an amount, then lets the closest entry replace it.
    pub(super) fn repeats(&mut self, tools: &mut [Tool]) {
        let default = Arc::new(Repeat {
            cause: Arc::new(Cause {
                name: "repeat".into(),
                ..Cause::default()
            }),
            by: None,
            window: DEFAULT_WINDOW,
        });
        for tool in tools.iter_mut() {
            if tool.has_amount() && !tool.read {
                tool.repeat = Some(default.clone());
            }
        }
        let mut claims = Claims::new();
        for file in self.files.iter().flat_map(|file| &file.repeats) {
            let repeat = Arc::new(self.repeat(file));
            for (index, closeness) in self.covered(&file.targets, &named(tools)) {
                let tool = &mut tools[index];
                self.check_names(repeat.by.iter().flatten(), tool, Stage::Judge);
                self.check_authority(&file.approvers, tool);
                let is_closest = self.claim(
                    &mut claims,
                    index,
                    "repeats",
                    closeness,
                    &file.targets.place,
                );
                if is_closest && !tool.read {
                    tool.repeat = Some(repeat.clone());
                }
            }
        }
    }

    fn repeat(&mut self, file: &RepeatFile) -> Repeat {
        let deny = At {
            value: Effect::Deny,
            place: file.targets.place.clone(),
        };
        let consequence = Consequence {
            effect: file.effect.as_ref().unwrap_or(&deny),
            approvers: &file.approvers,
            expires: &file.expires,
            reason: &file.reason,
            answer: &file.answer,
        };
        let cause = Arc::new(self.cause("repeat", &consequence));
        let mut by = None;
        if let Some(list) = &file.by {
            by = Some(self.exprs(&list.items));
        }
        let window = duration(&file.window, &mut self.problems).unwrap_or(DEFAULT_WINDOW);
        Repeat { cause, by, window }
    }
}

impl Tool {
    /// All that decides which calls repeat one another.
    pub(super) fn repeat_definition(&self) -> Vec<String> {
        let Some(repeat) = &self.repeat else {
            return Vec::new();
        };
        let usual = ["call.subject".to_owned(), "amount".to_owned()];
        let by = repeat.by.iter().flatten();
        let mut texts = self.derivation_of(by.clone().flat_map(|expr| &expr.paths).chain(&usual));
        texts.extend(by.map(|expr| expr.source.to_string()));
        texts.push(self.action.clone());
        texts.push(repeat.window.as_millis().to_string());
        texts
    }
}
