//! Whether a text is what may be left of another that had to be cut.

use serde_json::Value;

pub(super) const CUT: &str = "[truncated]";

/// From this much room up, JSON has to stay JSON.
const ROOM_FOR_JSON: usize = 64;

/// Whether `shown` is `whole`, cut to `room` if it has to be.
pub(super) fn fills(shown: &str, whole: &str, room: usize) -> bool {
    if whole.len() <= room {
        return shown == whole;
    }
    let least = match container(whole).filter(|_| room >= ROOM_FOR_JSON) {
        // Whole entries leave a gap at each level, and white space goes first.
        Some(_) if !shown.contains(CUT) => 0,
        Some(_) => room.saturating_sub(256) / 8,
        None => room.saturating_sub(3),
    };
    let is_right = match room {
        ..ROOM_FOR_JSON => begins(shown, whole, &CUT[..room.min(CUT.len())]),
        _ => abridges(shown, whole),
    };
    is_right && (least..=room).contains(&shown.len())
}

/// Whether `shown` is `whole`, or a part of it that says so.
pub(super) fn abridges(shown: &str, whole: &str) -> bool {
    shown == whole
        || match container(whole) {
            Some(whole) => container(shown).is_some_and(|shown| is_part(&shown, &whole)),
            None => begins(shown, whole, CUT),
        }
}

/// The number that a note of missing entries gives.
pub(super) fn missing(note: &str) -> Option<usize> {
    note.strip_suffix(CUT)?.split_once(" more ")?.0.parse().ok()
}

fn container(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().filter(|it: &Value| it.is_array() || it.is_object())
}

fn begins(shown: &str, whole: &str, mark: &str) -> bool {
    shown.strip_suffix(mark).is_some_and(|kept| whole.starts_with(kept))
}

fn is_part(shown: &Value, whole: &Value) -> bool {
    let count = |note: Option<&Value>| missing(note?.as_str()?);
    match (shown, whole) {
        _ if shown == whole => true,
        (Value::String(shown), Value::String(whole)) => begins(shown, whole, CUT),
        (Value::Array(shown), Value::Array(whole)) => {
            let lost = count(shown.last());
            let kept = &shown[..shown.len() - usize::from(lost.is_some())];
            // Only the last item that is kept may be cut.
            kept.len() + lost.unwrap_or(0) == whole.len()
                && whole.starts_with(&kept[..kept.len().saturating_sub(1)])
                && kept.iter().zip(whole).all(|(shown, whole)| is_part(shown, whole))
        }
        (Value::Object(shown), Value::Object(whole)) => {
            let kept = || shown.iter().filter(|(key, _)| *key != "...");
            let lost = count(shown.get("...")).unwrap_or(0);
            // A few fields beside a long one are what a reader needs in order to ask for the rest.
            let may_lose = whole.len() > 3 || Value::from(shown.clone()).to_string().len() < 256;
            kept().count() + lost == whole.len()
                && (lost == 0 || may_lose)
                && kept().all(|(key, it)| whole.get(key).is_some_and(|whole| is_part(it, whole)))
        }
        _ => false,
    }
}
