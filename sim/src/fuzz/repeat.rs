//! Lets a short input stand for a long one, since a fuzzer's inputs are capped.
//!
//! In an array, `{"$times":3,"$of":[A,B]}` stands for `A,B,A,B,A,B`, with each `§` in them replaced
//! by the number of the copy. Anywhere, `{"$times":3,"$of":"ab"}` stands for `"ababab"`.

use std::{borrow::Cow, ops::Range};

use samploop::protocol::{Document, Json, Kind};

use super::mutate::{Pick, span};

const OPENING: &str = r#"{"$times":"#;

/// What one input may grow by.
const MAX_BYTES: usize = 256 << 10;

/// Just past the numbers at which limits are usually set.
const TIMES: [usize; 12] = [5, 9, 17, 33, 65, 101, 129, 257, 1001, 1025, 4097, 65_537];

/// `json` with one or two neighbouring elements, or one string, marked to be repeated.
pub(super) fn mark(json: &str, pick: &mut Pick<'_>) -> Option<String> {
    let document = Document::parse(json).ok().filter(|_| !json.contains(OPENING))?;
    let (mut runs, mut strings) = (Vec::new(), Vec::new());
    collect(document.root(), &mut runs, &mut strings);
    let is_string = pick("repeat a string", 3) == 2;
    let (places, options) = if is_string { (strings, TIMES.len()) } else { (runs, 9) };
    let place = places.get(pick("place", places.len().max(1)))?.clone();
    // The lesser of two, since the cost grows with it.
    let times = TIMES[pick("times", options).min(pick("times", options + 2))];
    let mut part = json[place.clone()].to_owned();
    if !is_string {
        // Ids that must differ do, unless the fault is that they do not.
        for key in [r#""id":""#, r#""toolUseId":""#].iter().take(2 * pick("numbered", 4).min(1)) {
            part = part.replace(key, &format!("{key}§"));
        }
        part = format!("[{part}]");
    }
    Some(format!(
        r#"{}{OPENING}{times},"$of":{part}}}{}"#,
        &json[..place.start],
        &json[place.end..]
    ))
}

fn collect(value: Json<'_>, runs: &mut Vec<Range<usize>>, strings: &mut Vec<Range<usize>>) {
    if value.kind() == Kind::String {
        strings.push(span(value));
    }
    runs.extend(value.items().map(span));
    let pairs = value.items().zip(value.items().skip(1));
    runs.extend(pairs.map(|(first, second)| first.offset()..span(second).end));
    for inner in value.items().chain(value.members().map(|(_, member)| member)) {
        collect(inner, runs, strings);
    }
}

/// What `bytes` stand for. Only the first mark counts.
pub(super) fn expand(bytes: &[u8]) -> Cow<'_, [u8]> {
    expanded(bytes).map_or(bytes.into(), |text| text.into_bytes().into())
}

fn expanded(bytes: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Mark<'a> {
        #[serde(rename = "$times")]
        times: usize,
        #[serde(rename = "$of", borrow)]
        part: &'a serde_json::value::RawValue,
    }
    let start = memchr::memmem::find(bytes, OPENING.as_bytes())?;
    let (before, rest) = str::from_utf8(bytes).ok()?.split_at(start);
    let mut marks = serde_json::Deserializer::from_str(rest).into_iter::<Mark<'_>>();
    let Mark { times, part } = marks.next()?.ok()?;
    let (part, after) = (part.get(), &rest[marks.byte_offset()..]);
    let times = times.clamp(1, (MAX_BYTES / part.len()).max(1));
    let inner = part.get(1..part.len() - 1)?;
    let copies = match part.as_bytes()[0] {
        b'"' => format!(r#""{}""#, inner.repeat(times)),
        b'[' => {
            let copies = (0..times).map(|number| inner.replace('§', &number.to_string()));
            copies.collect::<Vec<_>>().join(",")
        }
        _ => return None,
    };
    Some([before, &copies, after].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grown(json: &str, string: bool, place: usize) -> String {
        let pick = &mut |label, _| match label {
            "repeat a string" => 2 * usize::from(string),
            "place" => place,
            "numbered" => 1,
            _ => 0,
        };
        String::from_utf8(expand(mark(json, pick).unwrap().as_bytes()).into_owned()).unwrap()
    }

    #[test]
    fn a_part_is_repeated_with_ids_of_its_own() {
        assert_eq!(grown(r#"{"a":"xy"}"#, true, 0), r#"{"a":"xyxyxyxyxy"}"#);
        assert_eq!(grown("[1,2]", false, 2), "[1,2,1,2,1,2,1,2,1,2]");
        assert!(grown(r#"[{"id":"a"}]"#, false, 0).ends_with(r#"{"id":"3a"},{"id":"4a"}]"#));
    }

    #[test]
    fn growth_is_bounded_and_a_damaged_mark_is_left_alone() {
        assert!(expand(br#"{"$times":99999999999,"$of":"x"}"#).len() <= MAX_BYTES);
        for damaged in [r#"{"$times":-1,"$of":[1]}"#, r#"{"$times":2,"$of":1}"#, r#"{"$times":"#] {
            assert_eq!(expand(damaged.as_bytes()), damaged.as_bytes());
        }
    }
}
