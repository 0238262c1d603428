//! Stand-ins for the tool names and ids that a provider forbids.

use std::collections::BTreeSet;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet, HashSetExt};
use sha2::{Digest, Sha256};

use super::{Api, api::is_word_character, conversation::*};

/// What one request renamed, and so what its reply needs undone or must avoid.
#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    /// The real name behind each stand-in.
    tools: Table,
    /// Those in the request, before and after.
    ids: Words,
}

type Table = HashMap<CompactString, CompactString>;
type Words = HashSet<CompactString>;

/// A word of at most 40 bytes that starts like `original`, and that `take` accepts as new. It
/// depends only on its arguments unless it is taken, so a history is renamed alike in every
/// request and stays cached.
fn fresh(original: &str, salt: usize, mut take: impl FnMut(&str) -> bool) -> CompactString {
    let keep = |character| if is_word_character(character) { character } else { '_' };
    let stem: String = original.chars().take(31).map(keep).collect();
    let mut hash = Sha256::digest(format!("{salt} {original}"));
    loop {
        let word = format!("{stem}_{}", const_hex::encode(&hash[..4]));
        if take(&word) {
            return word.into();
        }
        hash = Sha256::digest(hash);
    }
}

impl Names {
    /// Renames what `api` forbids in `conversation`, and any id that an earlier round used.
    pub fn apply(api: Api, conversation: &mut Conversation<'_>) -> Self {
        let uses =
            || conversation.turns.iter().flat_map(|turn| &turn.parts).filter_map(Part::as_use);
        let names = || {
            let offered = conversation.tools.iter().map(|tool| &*tool.name);
            offered.chain(uses().map(|tool_use| &*tool_use.name))
        };
        let mut ids = Words::with_capacity(uses().count());
        let mut ids_fit = true;
        for Use { id, .. } in uses() {
            ids_fit &= ids.insert(id.as_ref().into()) && api.allows_id(id);
        }
        let forbidden: BTreeSet<_> = names().filter(|name| !api.allows_name(name)).collect();
        if ids_fit && forbidden.is_empty() {
            return Self { tools: Table::default(), ids };
        }

        let mut taken: Words = names().map(Into::into).collect();
        let (mut stand_ins, mut tools) = (Table::default(), Table::default());
        for name in forbidden {
            let stand_in = fresh(name, 0, |word| taken.insert(word.into()));
            tools.insert(stand_in.clone(), name.into());
            stand_ins.insert(name.into(), stand_in);
        }
        for tool in &mut conversation.tools {
            replace(&mut tool.name, &stand_ins);
        }
        let (mut seen, mut new_ids) = (HashSet::default(), Table::default());
        for (place, part) in
            conversation.turns.iter_mut().flat_map(|turn| &mut turn.parts).enumerate()
        {
            match &mut part.content {
                Content::Use(Use { id, name, .. }) => {
                    if !seen.insert(id.clone()) || !api.allows_id(id) {
                        let new = fresh(id, place, |word| ids.insert(word.into()));
                        new_ids.insert(id.as_ref().into(), new);
                    }
                    replace(id, &new_ids);
                    replace(name, &stand_ins);
                }
                Content::Result { id, .. } => replace(id, &new_ids),
                _ => {}
            }
        }
        Self { tools, ids }
    }

    /// Gives a reply's calls their real names, and an id if theirs is missing or in the history.
    /// Two calls that share an id still do, since that turn is not to be trusted.
    pub fn restore(&self, parts: &mut [Part<'_>]) {
        let ids = parts.iter().filter_map(Part::as_use).map(|call| &*call.id);
        let mut own: Words = ids.filter(|&id| !self.ids.contains(id)).map(Into::into).collect();
        let mut new_ids = Table::default();
        for part in parts {
            let Content::Use(Use { id, name, .. }) = &mut part.content else { continue };
            replace(name, &self.tools);
            let salt = self.ids.len() + own.len();
            let take = |word: &str| !self.ids.contains(word) && own.insert(word.into());
            if id.is_empty() {
                *id = fresh("call", salt, take).into();
            } else if self.ids.contains(&**id) {
                new_ids.entry(id.as_ref().into()).or_insert_with(|| fresh(id, salt, take));
                replace(id, &new_ids);
            }
        }
    }
}

fn replace(word: &mut Text<'_>, table: &Table) {
    if let Some(other) = table.get(&**word) {
        *word = other.clone().into();
    }
}
