//! The dashboard's two pages. Their charts are SVG, drawn on the server, since the pages allow no inline style.

mod bars;
mod columns;
pub(super) mod money;
pub(super) mod rules;
