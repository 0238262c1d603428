//! A JSON array of messages or entries, read one element at a time.

use samploop::protocol::Document;

use super::{Message, Problem, head::Style, input::Input, traffic::Traffic, wrappers};
use crate::judge::wire::is_sampling_message;

/// Reads the array that opens at `open`. Returns false if it is not one of objects, since many a
/// log line starts with a bracket.
pub(super) fn read(
    input: &mut Input<'_>,
    traffic: &mut Traffic<'_>,
    open: usize,
) -> Result<bool, Problem> {
    let Some((first, b'{')) = input.peek(open + 1)? else { return Ok(false) };
    if !matches!(input.peek(first + 1)?, None | Some((_, b'"')))
        || traffic.outranks(Style::Bare, &[])
    {
        return Ok(false);
    }
    let is_history = Document::parse(value(input, first)?.text)
        .is_ok_and(|element| is_sampling_message(element.root()));
    input.consume(if is_history { open } else { first });
    loop {
        let element = value(input, 0)?;
        wrappers::value(traffic, &element, Style::Bare)?;
        let end = element.text.len();
        input.consume(end);
        if is_history {
            return Ok(true);
        }
        if expect(input, b",]")? == b']' {
            input.consume(1);
            return traffic.release(None).map(|()| true);
        }
        input.consume(1);
        expect(input, b"{")?;
    }
}

fn value<'a>(input: &'a mut Input<'_>, from: usize) -> Result<Message<'a>, Problem> {
    let start = input.place.after(&input.pending()[..from]);
    let end = input.value_end(from)?.map_err(|error| Problem::damaged(start, &error))?;
    Message::new(&input.pending()[from..end], start, None)
}

/// Moves up to the next byte that is not white space, which has to be one of `bytes`.
fn expect(input: &mut Input<'_>, bytes: &[u8]) -> Result<u8, Problem> {
    let next = input.peek(0)?;
    let (at, byte) =
        next.ok_or_else(|| Problem::new(input.place.line, "the array is cut short"))?;
    input.consume(at);
    if bytes.contains(&byte) {
        return Ok(byte);
    }
    let cause = format!("the array is damaged: expected `{}`", char::from(bytes[0]));
    Err(Problem::new(input.place.line, cause))
}
