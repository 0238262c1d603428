"""The official clients against `samploop serve`, on each revision and transport that they have."""

import json
from types import SimpleNamespace

import pytest

from support import (
    SAMPLOOP,
    SESSION,
    STATELESS,
    play,
    results,
    serve_http,
    tap,
    text,
    uses,
    validator,
)

SUM = ("sum_values", {"values": [2, 3]})
RATE = ("lookup_fact", {"key": "rate"})
FAULTS = [("lookup_fact", {"key": "none"}), ("get_weather", {}), ("sum_values", {"values": "x"})]
SCRIPTS = {
    "parallel": [uses(SUM, RATE), text("5, at 0.2")],
    "multi-round": [uses(SUM), uses(RATE), uses(SUM), text("done")],
    "failing": [uses(*FAULTS, SUM), text("partly")],
    "denied": [uses(SUM), "deny"],
    "cancelled": [{"cancel": uses(SUM)}],
    "afterwards": [text("still here")],
}
PAIRS = [
    ("mcp1", SESSION),
    ("mcp2", SESSION),
    ("mcp2", STATELESS),
    ("typescript", SESSION),
    ("typescript", STATELESS),
]
CASES = [(*pair, transport) for pair in PAIRS for transport in ["stdio", "http"]]
METHODS = {
    "sampling/createMessage": "CreateMessageRequest",
    "notifications/cancelled": "CancelledNotification",
    "notifications/progress": "ProgressNotification",
}
RESULTS = {
    "protocolVersion": "InitializeResult",
    "supportedVersions": "DiscoverResult",
    "tools": "ListToolsResult",
    "inputRequests": "InputRequiredResult",
    "content": "CallToolResult",
}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def seen(request, tmp_path_factory):
    """Every script, played over one connection: as the client, the wire and the server saw it."""
    client, revision, transport = request.param
    folder = tmp_path_factory.mktemp("serve")
    records, output, sent = folder / "records", folder / "output", []
    calls = [
        {"name": "run_loop", "arguments": {"prompt": name}, "replies": replies}
        for name, replies in SCRIPTS.items()
    ]
    if transport == "http":
        with serve_http("--records", records) as url, tap(url, sent) as tapped:
            outcomes = play(client, tapped, revision, calls)
    else:
        script = '"$0" serve --records "$1" | tee -a "$2"'
        command = ["sh", "-c", script, SAMPLOOP, str(records), str(output)]
        outcomes = play(client, command, revision, calls)
        sent = lines(output)
    records = lines(records)
    assert [record["revision"] for record in records] == [revision] * len(SCRIPTS)
    return SimpleNamespace(
        revision=revision,
        sent=sent,
        outcomes=dict(zip(SCRIPTS, outcomes, strict=True)),
        records={json.loads(each["transcript"])[0]["content"]["text"]: each for each in records},
    )


def rounds(seen, name):
    """The results of each round of a script that ends with an answer."""
    outcome = seen.outcomes[name]
    assert outcome["result"]["content"] == [SCRIPTS[name][-1]["content"]]
    assert seen.records[name]["reason"] == "answered"
    return [results(params) for params in outcome["requests"][1:]]


def test_parallel(seen):
    assert rounds(seen, "parallel") == [["5", "0.2"]]


def test_multi_round(seen):
    assert rounds(seen, "multi-round") == [["5"], ["0.2"], ["5"]]
    assert seen.outcomes["multi-round"]["progress"]


def test_failing(seen):
    [[missing, unknown, invalid, good]] = rounds(seen, "failing")
    assert (missing, good) == ("!no fact named none", "5")
    assert unknown.startswith("!There is no such tool")
    assert invalid.startswith("!The input does not fit")


def test_denied(seen):
    outcome, record = seen.outcomes["denied"], seen.records["denied"]
    assert len(outcome["requests"]) == 2
    if seen.revision == SESSION:
        assert outcome["result"]["isError"]
        assert record["reason"] == "denied"
    else:
        assert "User rejected" in outcome["error"]
        assert record["reason"] == "abandoned"


def test_cancelled(seen):
    record = seen.records["cancelled"]
    assert "result" not in seen.outcomes["cancelled"]
    assert record["counters"]["tool_calls"] == 0
    assert record["reason"] == ("cancelled" if seen.revision == SESSION else "abandoned")
    in_flight = [
        message["id"]
        for message in seen.sent
        if message.get("params", {}).get("_meta", {}).get("samploop/run") == record["run"]
    ]
    cancelled = [
        message["params"]["requestId"]
        for message in seen.sent
        if message.get("method") == "notifications/cancelled"
    ]
    assert cancelled == in_flight
    assert len(cancelled) == (seen.revision == SESSION)
    assert rounds(seen, "afterwards") == []


def test_everything_sent_fits_the_official_schema(seen):
    assert len(seen.sent) > sum(map(len, SCRIPTS.values()))
    for message in seen.sent:
        validator(seen.revision, "JSONRPCMessage").validate(message)
        if "method" in message:
            validator(seen.revision, METHODS[message["method"]]).validate(message)
        else:
            [definition] = [name for key, name in RESULTS.items() if key in message["result"]]
            validator(seen.revision, definition).validate(message["result"])
