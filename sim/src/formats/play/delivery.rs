//! Puts an answer on the wire: whole, or as a stream with this provider's quirks.

use samploop::provider::format::{Answer, Event, halves};

use super::{BreakOff, Delivery, Request, Response, compatible};
use crate::{
    formats::{Format, bedrock, gemini},
    mark::Mark,
};

const PING: &str = "event: ping\ndata: {\"type\": \"ping\"}\n\n";
const COMMENT: &str = ": keep-alive\n\n";

pub(super) fn body(format: Format, answer: &Answer<'_>) -> String {
    match format.api() {
        Some(api) => answer.body(api),
        None if format == Format::Gemini => gemini::write::body(answer),
        None => bedrock::write::body(answer),
    }
}

pub(super) fn stream(request: &Request, answer: &Answer<'_>, delivery: &Delivery) -> Response {
    let format = request.format;
    let events = events(format, answer, delivery);
    let bytes = |frames: Vec<String>| frames.into_iter().map(String::into_bytes).collect();
    let frames: Vec<Vec<u8>> = match format.api() {
        Some(api) => {
            let mut frames = answer.frames(api, &events, request.streams_usage);
            if format == Format::Chat {
                compatible::bend(&mut frames, &events, answer, delivery);
            }
            if delivery.has(Mark::KeepAlives) {
                let keep_alive = if format == Format::Chat { COMMENT } else { PING };
                frames.iter_mut().skip(1).for_each(|frame| frame.insert_str(0, keep_alive));
            }
            bytes(frames)
        }
        None if format == Format::Gemini => {
            bytes(gemini::write::frames(answer, &events, delivery.has(Mark::WholeCalls)))
        }
        None => events.iter().map(|&event| bedrock::write::frame(answer, event)).collect(),
    };

    let media_type = match format {
        Format::Bedrock => "application/vnd.amazon.eventstream",
        _ => "text/event-stream",
    };
    let mut response = Response::new(200, media_type);
    let ends_last = format == Format::Gemini && delivery.has(Mark::WholeCalls);
    for (frame, event) in frames.into_iter().zip(events) {
        if !frame.is_empty() {
            response.frames.push(frame);
        }
        let calls_ended = match event {
            Event::Close(index) if !ends_last => {
                usize::from(answer.parts[index].as_use().is_some())
            }
            Event::Finish if ends_last => answer.parts.iter().filter_map(|it| it.as_use()).count(),
            _ => 0,
        };
        response.call_ends.extend(std::iter::repeat_n(response.frames.len(), calls_ended));
    }
    response
}

fn events<'a>(format: Format, answer: &'a Answer<'_>, delivery: &Delivery) -> Vec<Event<'a>> {
    let is_call = |index: usize| answer.parts[index].as_use().is_some();
    let mut events = Vec::new();
    for event in answer.events(|text| pieces(text, delivery.piece)) {
        let (Event::Open(index) | Event::Piece(index, _)) = event else {
            events.push(event);
            continue;
        };
        let is_opening = event == Event::Open(index);
        let is_whole = is_call(index) && delivery.has_whole_calls();
        if is_opening || !is_whole {
            events.push(event);
        }
        // Anthropic and Bedrock send one empty delta for a call without arguments.
        let stands_for_none = format != Format::Chat && answer.parts[index].streamed().is_empty();
        let is_padded = delivery.has(Mark::EmptyDeltas) && (is_opening || format == Format::Chat);
        if is_call(index) && (is_padded || stands_for_none) && (is_opening || !is_whole) {
            events.push(Event::Piece(index, ""));
        }
    }
    if delivery.has(Mark::Interleaved) && !delivery.has_whole_calls() {
        interleave(&mut events, is_call);
    }
    if let Some(BreakOff { percent, error }) = delivery.break_off {
        let middle = events.len() - 2;
        events.truncate(1 + middle * usize::from(percent.min(100)) / 100);
        events.extend(error.then_some(Event::Fail));
    }
    events
}

fn pieces(text: &str, characters: usize) -> Vec<&str> {
    if characters == 0 {
        return halves(text).into();
    }
    let starts = text.char_indices().step_by(characters).map(|(at, _)| at);
    let ends = starts.clone().skip(1).chain([text.len()]);
    starts.zip(ends).map(|(start, end)| &text[start..end]).collect()
}

/// After everything else, the calls take turns: each one's first event, then each one's second.
fn interleave(events: &mut Vec<Event<'_>>, is_call: impl Fn(usize) -> bool) {
    let mut rounds = Vec::new();
    let mut round = 0;
    for &event in events.iter() {
        round = match event {
            Event::Open(index) if is_call(index) => 1,
            Event::Piece(index, _) | Event::Close(index) if is_call(index) => round + 1,
            Event::Finish => usize::MAX,
            _ => 0,
        };
        rounds.push((round, event));
    }
    rounds.sort_by_key(|&(round, _)| round);
    *events = rounds.into_iter().map(|(_, event)| event).collect();
}
