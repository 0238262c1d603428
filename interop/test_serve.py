"""`samploop serve` under plain HTTP requests and bad arguments."""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from support import SAMPLOOP, SESSION, STATELESS, serve_http, validator

TOOLS = {"sampling": {"tools": {}}}
CALL = {"name": "run_loop", "arguments": {"prompt": "Go."}}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    policy = tmp_path_factory.mktemp("serve") / "policy.toml"
    policy.write_text("budget.max_tokens_per_request = 77")
    with serve_http("--policy", policy) as url:
        yield url


def post(url, message, headers):
    url, accept = urlsplit(url), "application/json, text/event-stream"
    connection = HTTPConnection(url.netloc, timeout=20)
    headers = {"Accept": accept, "Content-Type": "application/json", **headers}
    connection.request("POST", url.path, json.dumps({"jsonrpc": "2.0", **message}), headers)
    return connection.getresponse()


def call(url, capabilities=TOOLS, **headers):
    meta = {
        "io.modelcontextprotocol/protocolVersion": STATELESS,
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    }
    headers |= {
        "MCP-Protocol-Version": STATELESS,
        "Mcp-Method": "tools/call",
        "Mcp-Name": "run_loop",
    }
    return post(url, {"id": 1, "method": "tools/call", "params": {**CALL, "_meta": meta}}, headers)


def test_it_listens_on_loopback_and_applies_the_policy(url):
    assert urlsplit(url).hostname == "127.0.0.1"
    [request] = json.load(call(url))["result"]["inputRequests"].values()
    assert request["params"]["maxTokens"] == 77


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Origin", "http://localhost:6274", 200),
        ("Origin", "http://[::1]:6274", 200),
        ("Origin", "https://example.com", 403),
        ("Origin", "http://localhost.example.com", 403),
        ("Origin", "null", 403),
        ("Host", "example.com", 403),
    ],
)
def test_only_local_pages_may_call(url, header, value, status):
    assert call(url, **{header: value}).status == status


def test_a_missing_capability_is_a_400_that_names_it(url):
    response = call(url, {"sampling": {}})
    message = json.load(response)
    assert (response.status, message["error"]["data"]["requiredCapabilities"]) == (400, TOOLS)
    validator(STATELESS, "MissingRequiredClientCapabilityError").validate(message)


def test_a_reply_with_half_a_surrogate_pair_ends_the_run(url):
    client = {"name": "plain", "version": "1"}
    params = {"protocolVersion": SESSION, "capabilities": TOOLS, "clientInfo": client}
    opened = post(url, {"id": 0, "method": "initialize", "params": params}, {})
    session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"], "MCP-Protocol-Version": SESSION}
    post(url, {"method": "notifications/initialized"}, session)
    with closing(post(url, {"id": 1, "method": "tools/call", "params": CALL}, session)) as stream:
        events = (json.loads(line[5:]) for line in stream if line.startswith(b"data: {"))
        post(url, {"id": next(events)["id"], "result": {"model": "\ud83d"}}, session)
        assert next(events)["result"]["_meta"]["samploop/reason"] == "rejected"


@pytest.mark.parametrize("flag", ["--http", "--policy", "--records"])
def test_a_bad_argument_is_named(flag, tmp_path):
    value = "127.0.0.1:port" if flag == "--http" else str(tmp_path / "no" / "file")
    command = [SAMPLOOP, "serve", flag, value]
    done = subprocess.run(command, capture_output=True, text=True, input="", timeout=20)
    assert done.returncode == 2
    assert value in done.stderr
