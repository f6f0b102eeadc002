//! The page that asks once more before something that stops money, and takes the reason.

use askama::Template;

use super::{Frame, PageResult, page, session::SignedIn};

pub(super) struct Question {
    pub title: String,
    pub consequence: String,
    pub button: &'static str,
    /// Where the form goes again, and the fields that it takes along.
    pub action: String,
    pub fields: &'static [&'static str],
    pub needs_comment: bool,
    pub back: String,
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm<'a> {
    frame: Frame,
    session: &'a SignedIn,
    question: Question,
}

pub(super) fn is_confirmed(session: &SignedIn) -> bool {
    session.request.optional("confirmed").is_some()
}

pub(super) async fn ask(
    session: &SignedIn,
    section: &'static str,
    question: Question,
) -> PageResult {
    session.require_admin()?;
    Ok(page(&Confirm {
        frame: session.frame(section).await?,
        session,
        question,
    }))
}
