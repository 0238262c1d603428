//! Tells messages from the other lines of a log, and both from the remains of a message.

use memchr::memmem;
use serde::de::IgnoredAny;

use super::{
    CUT_SHORT, Message, Place, Problem, arrays,
    head::{Head, Style},
    input::Input,
    layout::Layout,
    recordings,
    traffic::{Traffic, names_protocol},
    unread, wrappers, yaml,
};

/// Files that were joined have one in the middle.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// An error is a problem after which there is no reading on.
pub(super) fn read(input: &mut Input<'_>, traffic: &mut Traffic<'_>) -> Result<(), Problem> {
    let mut entries = yaml::Entries::default();
    let mut is_first = true;
    while let Some((at, first)) = input.peek(0)? {
        let blank = memchr::memrchr(b'\n', &input.pending()[..at]).map_or(0, |end| end + 1);
        input.consume(blank);
        let is_read = match first {
            b'[' => arrays::read(input, traffic, at - blank)?,
            b'{' if is_first => recordings::read_json(input, traffic, at - blank)?,
            _ => false,
        };
        is_first = false;
        if is_read {
            continue;
        }
        let length = input.line_end(0)?;
        if input.place == (Place { line: 1, column: 0 }) {
            unread::refuse_packed(&input.pending()[..length])?;
            let has_no_line_feed = !input.pending()[..length].ends_with(b"\n");
            if has_no_line_feed && input.end_lines_at_returns(length) {
                continue;
            }
        }
        let line = &input.pending()[..length];
        if line.starts_with(BYTE_ORDER_MARK) {
            let marks = line.chunks(3).take_while(|&chunk| chunk == BYTE_ORDER_MARK).count();
            input.consume(3 * marks);
        } else if let Some(layout) = entries.opens_cassette(line) {
            traffic.layout = Some(layout);
            input.consume_line(length);
        } else if entries.is_beside_cassette(line) {
            input.consume_line(length);
        } else if entries.starts(line) {
            entries.read(input, traffic, length)?;
        } else {
            read_line(input, traffic, length)?;
        }
    }
    Ok(())
}

fn read_line(
    input: &mut Input<'_>,
    traffic: &mut Traffic<'_>,
    length: usize,
) -> Result<(), Problem> {
    let (line, place) = (&input.pending()[..length], input.place);
    let head = Head::of(line);
    let remains = match head.writer.is_none() && head.body != Some(0) {
        true if is_tail(line, head.body) => Some(NO_START),
        true if is_garbled(line, head.body) => Some("the message is not JSON"),
        _ => None,
    };
    if let Some(cause) = remains.filter(|_| !traffic.outranks(Style::Bare)) {
        traffic.lose(Problem::new(place.line, cause));
    }
    let is_outranked = traffic.outranks(head.style);
    if remains.is_none() && is_outranked && names_protocol(line) {
        traffic.count_echo();
    } else if head.writer.is_none() && (is_outranked || head.body.is_none()) {
        traffic.unread.pass_over(place.line, line);
    }
    if remains.is_some() || is_outranked {
        input.consume_line(length);
        return Ok(());
    }
    if head.style == Style::Marked {
        traffic.layout = head.writer;
        traffic.select(&line[head.server.clone()], place.line)?;
    }
    let by_claude = head.writer == Some(Layout::ClaudeDesktop);
    let damage = match head.body {
        None if by_claude && line.windows(4).any(|word| matches!(word, b" id=" | b"hod=")) => {
            let cause = "Claude Desktop logged no message bodies; use `samploop record`";
            return Err(Problem::new(place.line, cause));
        }
        None if head.writer.is_some() => Some(CUT_SHORT),
        // What is left may still parse, and would then be judged as if it had been sent.
        Some(_) if by_claude && memmem::find(line, b" chars truncated]").is_some() => {
            Some("Claude Desktop cut this message; use `samploop record`")
        }
        None => None,
        Some(body) => {
            let text = line[body..].trim_ascii_end();
            let text = text.strip_suffix(b" { metadata: undefined }").unwrap_or(text);
            let whole = Message::new(text, place.right(body), head.from);
            // A request as Python prints it may hold a string of JSON, such as a call's arguments.
            if head.style == Style::Quoted {
                let is_python = memmem::find(&line[..body], b"{'").is_some();
                traffic.unread.pass_over(place.line, if is_python { line } else { &line[..body] });
            }
            let is_read = match whole {
                Ok(whole) => wrappers::line(traffic, &whole, head.style)?,
                Err(_) => false,
            };
            if !is_read {
                return read_values(input, traffic, &head, body, length);
            }
            None
        }
    };
    if let Some(cause) = damage {
        traffic.lose(Problem::new(place.line, cause));
    }
    input.consume_line(length);
    Ok(())
}

const NO_START: &str = "the start of this message is missing";

/// Whether a line is the later part of a JSON object. `body` is where another opens in it.
fn is_tail(line: &[u8], body: Option<usize>) -> bool {
    let text = line.trim_ascii();
    let count = |byte| memchr::memchr_iter(byte, text).count();
    let is_member = text.starts_with(b"\"") && memmem::find(text, b"\":").is_some();
    let closes_more = text.ends_with(b"}") && text.contains(&b'"') && count(b'}') > count(b'{');
    let unquoted = text.split(|&byte| byte == b'"').next().unwrap_or_default();
    let is_python = || memmem::find(unquoted, b"{'").is_some();
    // Braces in the strings of a whole value count for nothing.
    is_member || closes_more && !is_python() && !is_whole(line, body)
}

/// Whether a line is a message that does not even open as JSON does, such as Python's `repr` of one.
fn is_garbled(line: &[u8], body: Option<usize>) -> bool {
    let words = &line[..body.unwrap_or(line.len())];
    words.trim_ascii_start().starts_with(b"{")
        && memmem::find(line, b"jsonrpc").is_some()
        // A logger's prefix may start with a brace too.
        && !is_whole(line, body)
}

fn is_whole(line: &[u8], body: Option<usize>) -> bool {
    body.is_some_and(|body| serde_json::from_slice::<IgnoredAny>(&line[body..]).is_ok())
}

/// Reads a line that is not one JSON value from `body` to its end: it may hold several, go on over
/// the next lines, end in other words, or be damaged.
fn read_values(
    input: &mut Input<'_>,
    traffic: &mut Traffic<'_>,
    head: &Head,
    mut body: usize,
    mut length: usize,
) -> Result<(), Problem> {
    let (mut style, mut first) = (head.style, true);
    loop {
        input.consume(body);
        length -= body;
        let start = input.place;
        let on_line = input.pending()[..length].trim_ascii_end();
        let mut values = serde_json::Deserializer::from_slice(on_line).into_iter();
        let mut end = match values.next() {
            Some(Err(error)) => Err(error),
            None | Some(Ok(IgnoredAny)) => Ok(values.byte_offset()),
        };
        let mut spans_lines =
            end.as_ref().is_err_and(|error| error.is_eof()) && goes_on(input, length)?;
        if spans_lines {
            let is_pretty = input.pending()[..length].trim_ascii() == b"{";
            match input.value_end(0)? {
                // A line that was cut may take the next one for its own, but hardly more.
                Err(error) if !is_pretty && error.line() <= 3 => spans_lines = false,
                whole => end = whole,
            }
        }
        let end = match end {
            Ok(end) => end,
            Err(error) => {
                let problem = Problem::damaged(start, &error);
                let mut lines = input.pending().split_inclusive(|&byte| byte == b'\n');
                let read = lines.by_ref().take(error.line().max(2) - 1).map(<[u8]>::len).sum();
                let is_json = !spans_lines || matches!(input.peek(1)?, None | Some((_, b'"')));
                if is_json && style > Style::Quoted || names_protocol(&input.pending()[..read]) {
                    // The rest of a message on many lines cannot be told from what follows it.
                    if spans_lines {
                        return Err(problem);
                    }
                    traffic.lose(problem);
                } else {
                    traffic.unread.pass_over(start.line, &input.pending()[..read]);
                }
                input.consume(read);
                return Ok(());
            }
        };
        match Message::new(&input.pending()[..end], start, head.from) {
            Ok(value) => wrappers::value(traffic, &value, style)?,
            Err(_) if style == Style::Quoted && !names_protocol(&input.pending()[..end]) => {}
            Err(problem) => traffic.lose(problem),
        }
        input.consume(end);
        length = if spans_lines { input.line_end(0)? } else { length - end };
        let rest = &input.pending()[..length];
        let next = Head::of(rest);
        // Only after the first value, so that a line of many is not counted through for each.
        let is_cut =
            first && head.writer.is_none() && (is_tail(rest, next.body) || rest.starts_with(b"}"));
        first = false;
        if is_cut {
            traffic.lose(Problem::new(input.place.line, NO_START));
        }
        style = style.min(next.style);
        match next.body {
            Some(next) if !is_cut && head.writer.is_none() && !traffic.outranks(style) => {
                body = next
            }
            _ => {
                input.consume_line(length);
                return Ok(());
            }
        }
    }
}

/// Whether the line after the first `length` bytes looks like more of the same JSON value.
fn goes_on(input: &mut Input<'_>, length: usize) -> Result<bool, Problem> {
    let Some((at, first)) = input.peek(length)? else { return Ok(false) };
    let indented = input.pending()[at - 1] != b'\n';
    let in_list = matches!(input.pending()[..length].trim_ascii_end(), [.., b'[' | b',']);
    Ok(indented || in_list || matches!(first, b'"' | b'}' | b']' | b','))
}
