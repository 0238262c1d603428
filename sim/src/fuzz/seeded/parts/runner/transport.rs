//! JSON lines: replies in odd spellings, connections that break, and output that is not read.

use std::{io::Cursor, pin::pin};

use futures_util::{FutureExt, poll};
use rmcp::{
    model::{RequestId, ServerJsonRpcMessage, ServerResult},
    transport::Transport,
};
use samploop::{
    Record, Task,
    protocol::Revision,
    runtime::{Server, mend_replies, mend_reply, transport, watch_input},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, duplex},
    time::Instant,
};

use super::{
    fixture::{self, Input, List, block_on, recording, saying, sleep},
    wire::{PATIENCE, Wire, call, serve, with_tools},
};
use crate::{
    engine::{Violation, choice::Choices},
    fuzz::{
        Verdict,
        violation::{ensure, unusable},
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Read {
    AsWritten,
    /// Only rmcp can read it, and drops what its types lack.
    ByRmcp,
    Unreadable,
}

/// Responses, and how each is read.
const SPELLINGS: [(&str, Read); 9] = [
    (r#"{"jsonrpc":"2.0","id":ID,"result":REPLY}"#, Read::AsWritten),
    (r#"{"jsonrpc":"2.0","id":"ID","result":REPLY}"#, Read::AsWritten),
    (" {\"result\": REPLY, \"id\": ID, \"jsonrpc\": \"2.0\"}\r", Read::AsWritten),
    ("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":ID,\"result\":REPLY}", Read::ByRmcp),
    ("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":\"ID\",\"result\":REPLY}", Read::ByRmcp),
    (r#"{"jsonrpc":"2.0","id":ID,"result":{"model":"\ud800"}}"#, Read::Unreadable),
    (r#"{"jsonrpc":"2.0","id":ID,"error":{"message":"No code."}}"#, Read::Unreadable),
    (r#"{"jsonrpc":"1.0","id":ID,"result":REPLY}"#, Read::Unreadable),
    (r#"{"jsonrpc":"2.0","id":ID}"#, Read::Unreadable),
];

/// Lines that are no unreadable response or call, and so have to be left alone.
const UNMENDED: [&str; 5] = [
    r#"{"jsonrpc":"2.0","id":1,"error":{"code":-1,"message":"No."}}"#,
    r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":{"x":"\ud800"}}"#,
    r#"{"jsonrpc":"2.0","id":1,"method":"ping","x":"\ud800"}"#,
    r#"{"jsonrpc":"2.0","id":1,"params":{"x":"\ud800"}}"#,
    r#"{"jsonrpc":"2.0","result":"\ud800"}"#,
];

const PING: &str = r#"{"jsonrpc":"2.0","id":"p","method":"ping"}"#;

async fn connect(is_ours: bool) -> Result<(Wire, List<Record>), Violation> {
    let (builder, records) = recording();
    let route = builder.build().map_err(unusable)?.route("ask", "", |_: Input| Task::new("Go."));
    let server = Server::new("sim", "1").with_route(route);
    let (mut wire, input, output) = Wire::new(Revision::V2025_11_25, with_tools());
    match is_ours {
        true => serve(server, transport(input, output)),
        false => serve(server, watch_input((mend_replies(input), output))),
    }
    wire.open().await;
    Ok((wire, records))
}

/// The first response counts, however it is spelt, though a second comes in the same read.
pub(super) fn replies(choices: &mut Choices<'_>) -> Verdict {
    let (spelling, read) = choices.one_of("spelling", SPELLINGS);
    let is_ours = choices.one_of("ours", [true, true, true, false]);
    block_on(async {
        let (mut wire, records) = connect(is_ours).await?;
        let id = wire.ask("tools/call", call()).await["id"].to_string();
        let mut reply = saying("first");
        reply["content"]["unknown"] = true.into();
        let spell =
            |line: &str, reply: Value| line.replace("ID", &id).replace("REPLY", &reply.to_string());
        let first = spell(spelling, reply);
        let is_mended = mend_reply(first.as_bytes()).is_some();
        ensure!(
            is_mended == (read == Read::Unreadable),
            "transport": "mend",
            "{first}: {is_mended}"
        );
        wire.write(&[&first, "\n", &spell(SPELLINGS[0].0, saying("second"))].concat()).await;

        let (response, record) = (wire.next(1).await, records.take().pop());
        let result = &response["result"];
        let is_right = match read {
            Read::Unreadable => result["_meta"]["samploop/reason"] == "rejected",
            _ => result["content"][0]["text"] == "first",
        };
        ensure!(is_right, "transport": "reply", "{first} leads to {response}");
        let is_whole = record.is_some_and(|record| record.transcript.contains("unknown"));
        let may_lose = !is_ours || read != Read::AsWritten;
        ensure!(is_whole || may_lose, "transport": "reply", "{first} loses a field");

        wire.write(r#"{"jsonrpc":"2.0","id":"c","method":"tools/call","params":{"name":"ask","arguments":{"x":"\ud800"}}}"#).await;
        let refusal = wire.next(1).await;
        let is_refused = refusal["id"] == "c" && refusal["error"].is_object();
        ensure!(is_refused, "transport": "call", "an unreadable call gets {refusal}");
        Ok(())
    })
}

/// A run ends as soon as either half of its connection does.
pub(super) fn endings(choices: &mut Choices<'_>) -> Verdict {
    let is_ours = choices.chance("ours", 50);
    block_on(async {
        let (mut wire, records) = connect(is_ours).await?;
        wire.output = None;
        wire.request("tools/call", call()).await;
        sleep(1).await;
        let endings = fixture::endings(&records);
        ensure!(
            endings == ["disconnected"],
            "transport": "write",
            "it fails, and runs end as {endings:?}"
        );

        let (mut wire, records) = connect(is_ours).await?;
        wire.ask("tools/call", call()).await;
        wire.write(PING).await;
        wire.input = None;
        let last = [wire.next(1).await, wire.next(1).await, wire.next(1).await];
        let endings = fixture::endings(&records);
        let is_right = endings == ["disconnected"]
            && last.iter().any(|message| message["id"] == "p")
            && wire.heard_of("notifications/cancelled").count() == 0;
        ensure!(is_right, "transport": "end", "the input ends: {endings:?}, and {last:?}");

        let (lines, mut read) = (UNMENDED.join("\n"), String::new());
        let mut mended = mend_replies(Cursor::new(lines.clone()));
        mended.read_to_string(&mut read).await.map_err(unusable)?;
        ensure!(read == lines, "transport": "mend", "lines that are no replies become {read}");
        Ok(())
    })
}

/// Lines are written whole, and a client that does not read holds up only so much.
pub(super) fn output(choices: &mut Choices<'_>) -> Verdict {
    let (piece, floods) = (1 + choices.vary("piece", 30), choices.vary("floods", 3) == 2);
    let batch = choices.one_of("batch", [1, 1, 7, 400]);
    let response =
        |id| ServerJsonRpcMessage::response(ServerResult::empty(()), RequestId::Number(id));
    block_on(async {
        let ((mut near, input), (mut far, output)) = (duplex(256), duplex(piece));
        let mut lines = transport(input, output);
        near.write_all([PING, "\n", PING, "\n"].concat().as_bytes()).await.map_err(unusable)?;
        if floods {
            let mut unsent: Vec<_> =
                (0..7_900).map(|id| lines.send(response(id)).boxed()).collect();
            let is_read = poll!(pin!(lines.receive())).is_ready();
            unsent.extend((0..400).map(|id| lines.send(response(id)).boxed()));
            let mut next = pin!(lines.receive());
            let waits = poll!(&mut next).is_pending();
            // The reader gets a turn after each batch, so a wake-up that comes early is used up.
            let mut resumes = false;
            while waits && !resumes && unsent.len() > 7_900 {
                unsent.truncate(unsent.len() - batch);
                tokio::task::yield_now().await;
                resumes = poll!(&mut next).is_ready();
            }
            let is_right = is_read && resumes;
            ensure!(is_right, "transport": "backlog", "input does not wait at about 8,000 lines");
            return Ok(());
        }

        // Two writes are dropped halfway. The next write finishes one, and closing the other.
        let mut written = String::new();
        let write = async {
            let _ = poll!(pin!(lines.send(response(1))));
            let _ = lines.send(response(2)).await;
            let _ = poll!(pin!(lines.send(response(3))));
            sleep(1).await;
            let _ = lines.close().await;
        };
        let _ = tokio::join!(write, far.read_to_string(&mut written));
        let ids = written
            .lines()
            .map(|line| line.parse().map_or(Value::Null, |it: Value| it["id"].clone()));
        ensure!(
            Value::from_iter(ids) == json!([1, 2, 3]),
            "transport": "line",
            "it writes {written:?}"
        );

        let ((_near, input), (_far, output)) = (duplex(1), duplex(piece));
        let (mut lines, start) = (transport(input, output), Instant::now());
        let _ = poll!(pin!(lines.send(response(1))));
        let _ = lines.close().await;
        let is_timely = start.elapsed().as_millis() <= PATIENCE.into();
        ensure!(is_timely, "transport": "close", "it waits {:?} for a reader", start.elapsed());
        Ok(())
    })
}
