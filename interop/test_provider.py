"""The direct connection, beside the official SDKs, on a scripted provider."""

import contextlib
import http.server
import json
import os
import ssl
import subprocess
import threading

import pytest

from agent_subjects.orders import PROMPT
from support import HERE, example, python

CALLS = [("a", "lookup_order", {"id": "ORD-é"}), ("b", "quote_postage", {"grams": 250})]
# The SDK has moved on to a version without `temperature`, and to a bearer token.
OLDER_ANTHROPIC = {"anthropic-version": "2023-06-01", "x-api-key": "key-one", "authorization": None}
THINKING = {"type": "thinking", "thinking": "Two calls.", "signature": "c2ln"}


def anthropic_reply(first):
    uses = [{"type": "tool_use", "id": id, "name": name, "input": it} for id, name, it in CALLS]
    text = {"type": "text", "text": "Let me see." if first else "Done."}
    return {
        **{"id": "msg", "type": "message", "role": "assistant", "model": "m"},
        "content": [THINKING, text, *uses] if first else [text],
        "stop_reason": "tool_use" if first else "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def openai_reply(first):
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(it)}}
        for id, name, it in CALLS
    ]
    message = {"content": "Let me see.", "tool_calls": calls} if first else {"content": "Done."}
    finish = "tool_calls" if first else "stop"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


def responses_reply(first):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    calls = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        | {"arguments": json.dumps(it)}
        for id, name, it in CALLS
    ]
    text = {"type": "output_text", "text": "Let me see." if first else "Done.", "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
    message["content"] = [text]
    output = [reasoning, message, *calls] if first else [message]
    return {"id": "resp_1", "object": "response", "status": "completed", "output": output}


REPLIES = {"messages": anthropic_reply, "completions": openai_reply, "responses": responses_reply}


@contextlib.contextmanager
def provider(tls=None):
    """The environment that leads to a provider, and the requests that it gets."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            names = ["content-type", "authorization", "x-api-key", "anthropic-version"]
            names += ["openai-organization", "openai-project"]
            requests.append((self.path, {name: self.headers[name] for name in names}, body))
            reply = REPLIES[self.path.rsplit("/", 1)[1]]
            self.send_response(200)
            data = json.dumps(reply(len(body.get("messages") or body["input"]) == 1)).encode()
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        keys = {"ANTHROPIC_API_KEY": "key-one", "OPENAI_API_KEY": "key-two"}
        keys |= {"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj_1"}
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield {**keys, "ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}, requests
        finally:
            server.shutdown()


def run_example(api, environment):
    command = [example("agent"), api, "m", PROMPT]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("api", ["anthropic", "openai", "responses"])
def test_our_requests_match_the_official_sdks(api):
    with provider() as (environment, requests):
        assert run_example(api, environment).stdout == "Done.\n"
        ours = json.dumps([body for _, _, body in requests])
        command = [python("agents"), HERE / "agent_subjects/sdk_conversation.py", api, ours]
        subprocess.run(command, env=environment, check=True, timeout=90)
    assert len(requests) == 4
    for (path, headers, body), (sdk_path, sdk_headers, sdk_body) in zip(
        requests[:2], requests[2:], strict=True
    ):
        assert (path, body) == (sdk_path, sdk_body)
        assert headers == {**sdk_headers, **(OLDER_ANTHROPIC if api == "anthropic" else {})}


def test_anthropics_token_stands_in_for_its_key():
    with provider() as (environment, requests):
        environment["ANTHROPIC_AUTH_TOKEN"] = "token"
        run_example("anthropic", environment)
        run_example("anthropic", {**environment, "ANTHROPIC_API_KEY": ""})
    sent = [(headers["x-api-key"], headers["authorization"]) for _, headers, _ in requests[::2]]
    assert sent == [("key-one", None), (None, "Bearer token")]


def test_anthropics_token_goes_to_no_other_api():
    with provider() as (environment, requests):
        keys = {"ANTHROPIC_AUTH_TOKEN": "token", "OPENAI_API_KEY": ""}
        run_example("openai", {**environment, **keys})
    assert [headers["authorization"] for _, headers, _ in requests] == [None, None]


def test_a_provider_on_loopback_is_not_reached_through_a_proxy():
    with provider() as (environment, _), provider() as (proxy, proxied):
        done = run_example("openai", {**environment, "http_proxy": proxy["ANTHROPIC_BASE_URL"]})
    assert (done.stdout, proxied) == ("Done.\n", [])


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="only there does SSL_CERT_FILE count")
def test_the_key_goes_only_to_a_certificate_that_is_trusted(tmp_path):
    def certificate(name):
        key, file = tmp_path / f"{name}.key", tmp_path / f"{name}.pem"
        options = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=provider"
            " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        )
        command = ["openssl", *options.split(), "-keyout", key, "-out", file]
        subprocess.run(command, check=True, capture_output=True)
        return file, key

    own, other = certificate("own"), certificate("other")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*own)
    with provider(tls) as (environment, requests):
        refused = run_example("anthropic", {**environment, "SSL_CERT_FILE": other[0]})
        assert "invalid peer certificate" in refused.stderr and not requests
        assert (
            run_example("anthropic", {**environment, "SSL_CERT_FILE": own[0]}).stdout == "Done.\n"
        )
