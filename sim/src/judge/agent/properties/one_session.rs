//! A request holds no prompt of another session.

use crate::{
    actors::hosted::is_prompt,
    formats::Request,
    judge::{
        Invariant, Verdict,
        agent::{Observer, history::user_texts},
    },
};

pub fn check(seen: &Observer, request: &Request) -> Verdict {
    let is_foreign = |text: &&str| is_prompt(text) && !seen.prompts.iter().any(|own| own == text);
    let Some(prompt) = user_texts(request).find(is_foreign) else { return Ok(()) };
    Err(Invariant::RunsMixed.broken(format!("the history holds {prompt:?}, from another session")))
}
