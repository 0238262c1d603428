//! No result of the agent's own holds a credential.

use samploop::admit::{Level, Rule};

use super::{Format, Issued, Told};
use crate::{
    actors::hosted::receipts,
    engine::Violation,
    judge::{Verdict, reference::has_known_shape},
};

pub(super) fn check(call: &Issued, told: &Told, _: Format) -> Verdict {
    if receipts(&told.text).next().is_some() || !has_known_shape(&told.text) {
        return Ok(());
    }
    let message = format!("the result of {:?} holds a credential", call.sent.id);
    Err(Violation::new(Rule::SensitiveData.code(), Level::Policy, message))
}
