//! Changes a transcript as a faulty loop might, and leaves it JSON.
//!
//! It works on any JSON that holds sampling messages: `params`, a result or a whole session.

pub(crate) mod tree;
mod words;

use samploop::protocol::{Document, Json, Kind};
use tree::{Edit, Part, Site, span};
pub(crate) use words::ODD;

/// A source of choices: given a label and a number of options, at least 1, it returns one's index.
pub type Pick<'a> = dyn FnMut(&'static str, usize) -> usize + 'a;

#[derive(Clone, Copy)]
enum Mutation {
    Keep,
    Drop,
    Duplicate,
    Swap,
    Move,
    Split,
    Merge,
    /// A new message, round or block.
    Insert,
    /// A role, id, mode, capability or other field gets a value that it could have.
    Set,
    /// A value gets another type.
    Mistype,
    /// A value goes into an array, or an array gives way to its first element.
    Wrap,
    /// The same string with an escape, or a much longer one.
    Respell,
}

/// `Set` has the most to choose from, so it comes up the most.
const MUTATIONS: &[Mutation] = {
    use Mutation::*;
    &[
        Keep, Drop, Duplicate, Swap, Move, Split, Merge, Insert, Set, Set, Set, Set, Mistype, Wrap,
        Respell,
    ]
};

/// `json` after one mutation. `None` if the first choice is 0, or the mutation does not apply.
pub fn once(json: &str, pick: &mut Pick<'_>) -> Option<String> {
    let mutation = *choose("mutation", MUTATIONS, pick)?;
    let document = Document::parse(json).ok()?;
    let edits = edits(mutation, json, document.root(), pick)?;
    // A history is repeated in every later request, and an id in its result.
    if let [(range, new)] = &edits[..]
        && let Some(old) = json.get(range.clone()).filter(|old| old.len() > 2)
        && pick("everywhere", 3) == 2
    {
        return Some(json.replace(old, new)).filter(|json| Document::parse(json).is_ok());
    }
    tree::apply(json, edits)
}

/// `json` with a field added to about half of its objects. Real messages have many optional
/// fields at once, which single mutations seldom add up to.
#[cfg(feature = "cli")]
pub fn with_more_fields(json: &str, pick: &mut Pick<'_>) -> Option<String> {
    let document = Document::parse(json).ok()?;
    let values = tree::sites(document.root()).into_iter().map(|site| site.value);
    let objects = values.chain([document.root()]).filter(|value| value.kind() == Kind::Object);
    let edits = objects.filter_map(|object| {
        let (key, value) =
            (pick("one more field", 2) == 1).then(|| words::field(object, pick))??;
        (!object.get(key).exists()).then(|| tree::set(object, key, value))
    });
    tree::apply(json, edits.collect())
}

/// `json` with a message, block or field of `donor` beside one of its own, or in its place.
pub fn cross(json: &str, donor: &str, pick: &mut Pick<'_>) -> Option<String> {
    let (document, donor) = (Document::parse(json).ok()?, Document::parse(donor).ok()?);
    let gift = any_part(&tree::sites(donor.root()), pick)?;
    let site = peer_of(&gift, &tree::sites(document.root()), pick)?;
    let edit = match pick("graft", 3) {
        0 => site.replace(gift.value.raw()),
        side => site.insert(gift.value.raw(), side == 2),
    };
    tree::apply(json, vec![edit])
}

fn edits(mutation: Mutation, text: &str, root: Json<'_>, pick: &mut Pick<'_>) -> Option<Vec<Edit>> {
    let sites = tree::sites(root);
    let is_message = |site: &Site<'_>| site.part == Part::Message;
    Some(match mutation {
        Mutation::Keep => return None,
        Mutation::Drop => vec![any_part(&sites, pick)?.remove(text)],
        Mutation::Duplicate => {
            let site = any_part(&sites, pick)?;
            vec![site.insert(site.value.raw(), false)]
        }
        Mutation::Swap => {
            let one = any_part(&sites, pick)?;
            let other = peer_of(&one, &sites, pick)?;
            vec![one.replace(other.value.raw()), other.replace(one.value.raw())]
        }
        Mutation::Move => {
            let one = any_part(&sites, pick)?;
            let other = peer_of(&one, &sites, pick)?;
            vec![one.remove(text), other.insert(one.value.raw(), pick("before", 2) == 1)]
        }
        Mutation::Split => {
            let several = |site: &Site<'_>| is_message(site) && blocks(site).nth(1).is_some();
            let message = among(&sites, several, pick)?;
            let blocks: Vec<_> = blocks(&message).collect();
            let (head, tail) = blocks.split_at_checked(1 + pick("cut", blocks.len() - 1))?;
            vec![message.replace(
                [holding(text, &message, head)?, holding(text, &message, tail)?].join(","),
            )]
        }
        Mutation::Merge => {
            let first = among(&sites, is_message, pick)?;
            let end = span(first.value).end;
            let second = sites.iter().find(|site| is_message(site) && site.value.offset() > end)?;
            let all: Vec<_> = blocks(&first).chain(blocks(second)).collect();
            let adjacent = text[end..second.value.offset()].trim_ascii() == ",";
            vec![(
                first.value.offset()..span(second.value).end,
                holding(text, &first, &all).filter(|_| adjacent)?,
            )]
        }
        Mutation::Insert => {
            let site = among(&sites, |site| site.part != Part::Other, pick)?;
            vec![site.insert(&words::part(site.part, pick)?, pick("before", 2) == 1)]
        }
        Mutation::Set => {
            let objects =
                sites.iter().map(|site| site.value).filter(|value| value.kind() == Kind::Object);
            let objects: Vec<_> = [root].into_iter().chain(objects).collect();
            let object = *choose("object", &objects, pick)?;
            let (key, value) = words::field(object, pick)?;
            vec![tree::set(object, key, value)]
        }
        Mutation::Mistype => {
            vec![choose("value", &sites, pick)?.replace(*choose("type", ODD, pick)?)]
        }
        Mutation::Wrap => {
            let content = |site: &Site<'_>| site.key.is("content");
            let site = if pick("anywhere", 2) == 0 {
                among(&sites, content, pick)?
            } else {
                *choose("value", &sites, pick)?
            };
            let first = site.value.items().next();
            vec![site.replace(
                first.map_or_else(|| format!("[{}]", site.value.raw()), |first| first.raw().into()),
            )]
        }
        Mutation::Respell => {
            let site = choose("value", &sites, pick)?;
            let string = *choose("key", &[site.value, site.key], pick)?;
            let rest = string.raw().strip_prefix('"')?;
            let first = rest.chars().next().filter(char::is_ascii_alphanumeric)?;
            let start = match pick("spelling", 4) {
                // Long enough for the audit to skip a history that it has seen.
                3 if site.key.is("text") => first.to_string().repeat(1100),
                _ => format!("\\u{:04x}", u32::from(first)),
            };
            vec![(span(string), ["\"", &start, &rest[1..]].concat())]
        }
    })
}

fn choose<'a, T>(label: &'static str, options: &'a [T], pick: &mut Pick<'_>) -> Option<&'a T> {
    options.get(pick(label, options.len().max(1)))
}

fn among<'a>(
    sites: &[Site<'a>],
    wanted: impl Fn(&Site<'a>) -> bool,
    pick: &mut Pick<'_>,
) -> Option<Site<'a>> {
    let found: Vec<_> = sites.iter().filter(|site| wanted(site)).collect();
    choose("place", &found, pick).map(|site| **site)
}

/// Each kind of part is as likely as the others, however few there are of it.
fn any_part<'a>(sites: &[Site<'a>], pick: &mut Pick<'_>) -> Option<Site<'a>> {
    let mut parts = vec![Part::Message, Part::Block, Part::Line, Part::Other];
    parts.retain(|&part| sites.iter().any(|site| site.part == part));
    let part = *choose("part", &parts, pick)?;
    among(sites, |site| site.part == part, pick)
}

/// A place where the value of `one` would be at home.
fn peer_of<'a>(one: &Site<'_>, sites: &[Site<'a>], pick: &mut Pick<'_>) -> Option<Site<'a>> {
    among(
        sites,
        |site| {
            site.part == one.part && (one.part != Part::Other || site.key.raw() == one.key.raw())
        },
        pick,
    )
}

fn blocks<'a>(message: &Site<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    message.value.get("content").one_or_many().map(Json::raw)
}

/// The text of `message`, with `blocks` as its content.
fn holding(text: &str, message: &Site<'_>, blocks: &[&str]) -> Option<String> {
    let (whole, content) = (span(message.value), span(message.value.get("content")));
    let before = text.get(whole.start..content.start).filter(|_| !content.is_empty())?;
    Some([before, "[", &blocks.join(","), "]", text.get(content.end..whole.end)?].concat())
}
