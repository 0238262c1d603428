//! JSON that may be too long to hold, read one element or member at a time.

use std::ops::Range;

use samploop::protocol::Document;

use super::{Message, Problem, head::Style, input::Input, traffic::Traffic, wrappers};
use crate::judge::wire::starts_history;

/// Reads the array that opens at `open`. Returns false if it is not one of objects, since many a
/// log line starts with a bracket.
pub(super) fn read(
    input: &mut Input<'_>,
    traffic: &mut Traffic<'_>,
    open: usize,
) -> Result<bool, Problem> {
    let Some((first, b'{')) = input.peek(open + 1)? else { return Ok(false) };
    if !matches!(input.peek(first + 1)?, None | Some((_, b'"'))) || traffic.outranks(Style::Bare) {
        return Ok(false);
    }
    let is_history = Document::parse(value(input, first)?.text)
        .is_ok_and(|element| starts_history(element.root()));
    if is_history {
        input.consume(open);
        take_value(input, |history| wrappers::value(traffic, history, Style::Bare))?;
    } else {
        input.consume(first);
        each_object(input, |element| wrappers::value(traffic, element, Style::Bare))?;
        traffic.release(None)?;
    }
    Ok(true)
}

/// Reads the rest of an array whose opening bracket has been consumed.
pub(super) fn each_object(
    input: &mut Input<'_>,
    mut each: impl FnMut(&Message<'_>) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let mut next = expect(input, b"{]")?;
    while next != b']' {
        take_value(input, &mut each)?;
        next = expect(input, b",]")?;
        if next == b',' {
            input.consume(1);
            expect(input, b"{")?;
        }
    }
    input.consume(1);
    Ok(())
}

/// Passes over the members of an object that follow the one just read, and its closing brace.
pub(super) fn close_object(input: &mut Input<'_>) -> Result<(), Problem> {
    while expect(input, b",}")? == b',' {
        let member = peek_member(input, 1)?;
        let (_, value, _) = member.ok_or_else(|| Problem::new(input.place.line, CUT_SHORT))?;
        input.consume(value);
        take_value(input, |_| Ok(()))?;
    }
    input.consume(1);
    Ok(())
}

/// The key of the member that is next after `from`, where its value starts, and that byte.
pub(super) fn peek_member(
    input: &mut Input<'_>,
    from: usize,
) -> Result<Option<(Range<usize>, usize, u8)>, Problem> {
    let Some((quote, b'"')) = input.peek(from)? else { return Ok(None) };
    let Ok(end) = input.value_end(quote)? else { return Ok(None) };
    let Some((colon, b':')) = input.peek(end)? else { return Ok(None) };
    let value = input.peek(colon + 1)?;
    Ok(value.map(|(at, first)| (quote + 1..end - 1, at, first)))
}

const CUT_SHORT: &str = "the array is cut short";

fn take_value(
    input: &mut Input<'_>,
    take: impl FnOnce(&Message<'_>) -> Result<(), Problem>,
) -> Result<(), Problem> {
    let value = value(input, 0)?;
    let length = value.text.len();
    take(&value)?;
    input.consume(length);
    Ok(())
}

fn value<'a>(input: &'a mut Input<'_>, from: usize) -> Result<Message<'a>, Problem> {
    let start = input.place.after(&input.pending()[..from]);
    let end = input.value_end(from)?.map_err(|error| Problem::damaged(start, &error))?;
    Message::new(&input.pending()[from..end], start, None)
}

/// Moves up to the next byte that is not white space, which has to be one of `bytes`.
fn expect(input: &mut Input<'_>, bytes: &[u8]) -> Result<u8, Problem> {
    let next = input.peek(0)?;
    let (at, byte) = next.ok_or_else(|| Problem::new(input.place.line, CUT_SHORT))?;
    input.consume(at);
    if bytes.contains(&byte) {
        return Ok(byte);
    }
    let cause = format!("the array is damaged: expected `{}`", char::from(bytes[0]));
    Err(Problem::new(input.place.line, cause))
}
