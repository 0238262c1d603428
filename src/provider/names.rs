//! Stand-ins for the tool names and ids that a provider forbids.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use super::{Api, api::is_word_character, chat::*};

/// What one request renamed, and so what its reply needs undone or must avoid.
#[derive(Clone, Debug, Default)]
pub(super) struct Names {
    /// The real name behind each stand-in.
    tools: BTreeMap<String, String>,
    ids: Taken,
}

#[derive(Clone, Debug, Default)]
struct Taken(BTreeSet<String>);

impl Taken {
    /// A new word of at most 40 bytes that starts like `original`. It depends only on its
    /// arguments unless it is taken, so a history is renamed alike in every request and stays cached.
    fn fresh(&mut self, original: &str, salt: usize) -> String {
        let keep = |character| if is_word_character(character) { character } else { '_' };
        let stem: String = original.chars().take(31).map(keep).collect();
        let mut hash = Sha256::digest(format!("{salt} {original}"));
        loop {
            let word = format!("{stem}_{}", const_hex::encode(&hash[..4]));
            if self.0.insert(word.clone()) {
                return word;
            }
            hash = Sha256::digest(hash);
        }
    }
}

impl Names {
    /// Renames what `api` forbids in `chat`, and any id that an earlier round used.
    pub fn apply(api: Api, chat: &mut Chat<'_>) -> Self {
        let uses = || chat.turns.iter().flat_map(|turn| &turn.parts).filter_map(Part::as_use);
        let mut ids = Taken(uses().map(|tool_use| tool_use.id.to_string()).collect());
        let offered = chat.tools.iter().map(|tool| &*tool.name);
        let all: BTreeSet<_> = offered.chain(uses().map(|tool_use| &*tool_use.name)).collect();
        let mut taken = Taken(all.iter().map(|&name| name.into()).collect());
        let forbidden = all.into_iter().filter(|name| !api.allows_name(name));
        let stand_ins: BTreeMap<String, _> =
            forbidden.map(|name| (name.into(), taken.fresh(name, 0))).collect();

        for tool in &mut chat.tools {
            replace(&mut tool.name, &stand_ins);
        }
        let (mut seen, mut new_ids) = (BTreeSet::new(), BTreeMap::new());
        for (place, part) in chat.turns.iter_mut().flat_map(|turn| &mut turn.parts).enumerate() {
            match &mut part.content {
                Content::Use(Use { id, name, .. }) => {
                    if !seen.insert(id.clone()) || !api.allows_id(id) {
                        new_ids.insert(id.to_string(), ids.fresh(id, place));
                    }
                    replace(id, &new_ids);
                    replace(name, &stand_ins);
                }
                Content::Result { id, .. } => replace(id, &new_ids),
                _ => {}
            }
        }
        Self { tools: stand_ins.into_iter().map(|(real, sent)| (sent, real)).collect(), ids }
    }

    /// Gives a reply's calls their real names, and an id if theirs is missing or in the history.
    /// Two calls that share an id still do, since that turn is not to be trusted.
    pub fn restore(&self, parts: &mut [Part<'_>]) {
        let mut taken = self.ids.clone();
        taken.0.extend(parts.iter().filter_map(Part::as_use).map(|call| call.id.to_string()));
        let mut new_ids = BTreeMap::new();
        for part in parts {
            let Content::Use(Use { id, name, .. }) = &mut part.content else { continue };
            replace(name, &self.tools);
            let salt = taken.0.len();
            if id.is_empty() {
                *id = taken.fresh("call", salt).into();
            } else if self.ids.0.contains(&**id) {
                new_ids.entry(id.to_string()).or_insert_with(|| taken.fresh(id, salt));
                replace(id, &new_ids);
            }
        }
    }
}

fn replace(word: &mut Text<'_>, table: &BTreeMap<String, String>) {
    if let Some(other) = table.get(&**word) {
        *word = other.clone().into();
    }
}
