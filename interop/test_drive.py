"""`samploop drive`, on programs written with the real SDKs."""

import json
import os
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import HERE, SAMPLOOP, SESSION, STATELESS, example, python, serve_http

# The size of the largest searches. A debug binary wants fewer.
RUNS = int(os.environ.get("SAMPLOOP_DRIVE_RUNS", "10000"))
BALANCE = {"missing-tool-result", "mixed-tool-result", "unexpected-tool-result"}
CLIENTS = {
    "mcp1": [python("mcp1"), "subjects/client.py"],
    "mcp2": [python("mcp2"), "subjects/client.py"],
    "typescript": ["node", "subjects/client.js"],
}


def samploop(*arguments, env=None):
    done = subprocess.run(
        [SAMPLOOP, *map(str, arguments)], cwd=HERE, env=env, capture_output=True, text=True
    )
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    report["codes"] = {failure["code"] for failure in report["failures"]}
    assert done.returncode == bool(report["codes"])
    return report


@pytest.fixture
def drive(tmp_path):
    return lambda side, *rest: samploop("drive", side, "--format=json", "--out", tmp_path, *rest)


@contextmanager
def listening(*command):
    """The URL of a subject that takes its port as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with subprocess.Popen([*command, str(port)], cwd=HERE) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


def test_fastmcp_drops_a_use_under_end_turn(drive):
    report = drive("server", "--call-all", "--", python("fastmcp"), "subjects/fastmcp_loop.py")
    assert report["codes"] == {"pending-tool-use"}


def test_a_tool_that_wants_a_typed_answer_gets_one(drive):
    report = drive("server", "--call-all", "--seeds=500", "--", example("support_desk"))
    assert (report["runs"], report["codes"]) == (500, set())


def test_mcp2_sends_tools_to_a_client_without_them(drive):
    subject = [python("mcp2"), "subjects/stateless_server.py", "trusts"]
    report = drive("server", "--call-all", "--seeds=200", "--", *subject)
    assert report["codes"] == {"missing-tools-capability", "missing-sampling-capability"}


def test_unsigned_state_is_found(drive):
    report = drive(
        "server", "--call-all", "--seeds=300", "--", "node", "subjects/server.js", "unsigned"
    )
    assert report["codes"] == {"state-misused"}


@pytest.mark.parametrize(
    "subject",
    [
        [python("mcp1"), "subjects/session_server.py", "flagged"],
        [python("mcp1"), "subjects/session_server.py", "unflagged"],
        [python("mcp1"), "subjects/session_server.py", "rpc"],
        [python("mcp2"), "subjects/stateless_server.py", "checks"],
        ["node", "subjects/server.js", "signed"],
    ],
    ids=lambda subject: subject[-1],
)
def test_a_correct_server_is_clean(drive, subject):
    report = drive("server", "--call-all", "--seeds=600", "--", *subject)
    assert not report["codes"]
    assert report["sampling_requests"] > report["runs"]
    assert not [remark for remark in report["remarks"] if re.match("Not reported|Left", remark)]


@pytest.mark.parametrize(
    "subject",
    [
        [python("mcp1"), "subjects/session_server.py", "flagged"],
        [python("mcp2"), "subjects/stateless_server.py", "checks"],
    ],
    ids=[SESSION, STATELESS],
)
def test_a_correct_server_is_clean_over_http(drive, subject):
    with listening(*subject) as url:
        report = drive("server", "--call-all", "--seeds=200", "--tool=ask", "--url", url)
    assert not report["codes"]
    assert report["sampling_requests"] > report["runs"]


def test_a_request_on_the_get_stream_is_found(drive):
    with listening(python("mcp1"), "subjects/session_server.py", "unrelated") as url:
        report = drive("server", "--call-all", "--seeds=20", "--tool=ask", "--url", url)
    assert report["codes"] == {"wrong-stream"}


@pytest.mark.parametrize(
    ("bug", "codes"),
    [
        ("", set()),
        ("runs-invalid", {"ran-without-right"}),
        ("repeats-siblings", {"ran-twice"}),
        ("runs-after-cancel", {"after-the-end"}),
        ("swaps-results", {"wrong-result", "result-lost"}),
        ("keeps-only-the-first", {"result-lost"}),
        ("starts-again", {"result-lost"}),
    ],
)
def test_what_ran_is_seen_at_the_tools_url(drive, bug, codes):
    subject = [python("mcp1"), "subjects/observed_server.py", bug]
    report = drive("server", "--call-all", "--seeds=500", "--", *subject)
    assert report["codes"] == codes
    assert "Judged by what ran at SAMPLOOP_TOOLS_URL: book." in report["remarks"]


@pytest.mark.parametrize("revision", [SESSION, STATELESS])
def test_the_reference_server_is_clean(drive, revision):
    options = ["server", "--seeds", RUNS, "--revision", revision]
    with serve_http() as url:
        reports = [drive(*options, "--tool=run_loop", "--url", url)]
    reports.append(drive(*options, "--", SAMPLOOP, "serve"))
    assert [(report["runs"], report["codes"]) for report in reports] == [(RUNS, set())] * 2


def wire_bugs():
    listed = subprocess.run([SAMPLOOP, "list", "bugs"], capture_output=True, text=True, check=True)
    bugs = [line.split()[0] for line in listed.stdout.splitlines() if line.endswith("wire]")]
    assert bugs
    return bugs


@pytest.mark.parametrize("bug", wire_bugs())
def test_a_planted_bug_that_shows_on_the_wire_is_found(drive, bug, tmp_path):
    subject = [SAMPLOOP, "serve", "--plant", bug]
    report = drive("server", "--seeds=1500", "--timeout=2s", "--", *subject)
    assert report["codes"]
    for failure in report["failures"]:
        assert samploop("replay", failure["file"], "--format=json")["codes"] == {failure["code"]}


@pytest.mark.parametrize("client", CLIENTS)
def test_official_clients_accept_tools_that_they_did_not_declare(drive, client):
    report = drive("client", "--seeds=30", "--", *CLIENTS[client], "{command}", "no-tools")
    assert report["codes"] == {"missing-tools-capability"}


@pytest.mark.parametrize("client", CLIENTS)
def test_official_clients_sample_unbalanced_histories_and_refuse_nothing_legal(drive, client):
    report = drive("client", "--seeds=200", "--", *CLIENTS[client], "{url}", "tools")
    assert report["codes"] == BALANCE


@pytest.mark.parametrize("revision", [SESSION, STATELESS])
@pytest.mark.parametrize("server", ["{url}", "{command}"])
def test_the_gate_is_clean(drive, revision, server):
    for runs, declared in [(RUNS, []), (RUNS // 10, ["no-tools"])]:
        subject = [example("gated_client"), server, *declared]
        report = drive("client", "--seeds", runs, "--revision", revision, "--", *subject)
        assert (report["runs"], report["codes"]) == (runs, set())


@pytest.mark.parametrize(
    "file", sorted(HERE.parent.glob("corpus/drive/*.json")), ids=lambda file: file.stem
)
def test_the_saved_faults_of_real_sdks_replay(file):
    """A file's name starts with the environment that its `python` comes from."""
    folder = Path(python(file.stem.split("-")[0])).parent
    env = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    report = samploop("replay", file, "--format=json", env=env)
    assert report["codes"] == {json.loads(file.read_text())["code"]}
