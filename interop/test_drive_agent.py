"""`samploop drive agent` on agents of other people's making, and on ours."""

import collections
import json
import subprocess

import pytest

from support import HERE, SAMPLOOP, example, python


def subject(name, *arguments):
    return [python("agents"), HERE / f"agent_subjects/{name}.py", *arguments]


@pytest.fixture
def drive(tmp_path):
    """Returns the report, with each failure's saved `traffic`, by code."""

    def drive(command, seeds, *options):
        options = ["--call-all", *options]
        options = ["--seeds", str(seeds), "--format", "json", "--out", tmp_path, *options]
        # A busy machine must not pass for a silent agent.
        options += [] if "--timeout" in options else ["--timeout", "30s"]
        done = subprocess.run(
            [SAMPLOOP, "drive", "agent", *options, "--", *command], capture_output=True, text=True
        )
        assert done.returncode in (0, 1), done.stderr
        report = json.loads(done.stdout)
        report["failures"] = {failure["code"]: failure for failure in report["failures"]}
        for failure in report["failures"].values():
            with open(failure["file"]) as file:
                failure["traffic"] = json.load(file)["steps"]
        return report

    return drive


def test_the_official_sdks_read_all_that_the_endpoint_sends(drive, tmp_path):
    log = tmp_path / "log"
    assert not drive(subject("strict_sdks", log), 3)["failures"]
    outcomes = collections.defaultdict(set)
    for line in log.read_text().splitlines():
        api, form, outcome = line.split(" ", 2)
        outcomes[api, form].add(outcome)
    for form in ["plain", "streamed"]:
        assert outcomes["anthropic", form] == {"tool_use", "end_turn", "max_tokens", "error"}
        assert outcomes["openai", form] == {"tool_calls", "stop", "length", "error"}


@pytest.mark.parametrize("bug", ["drop", "first"])
def test_a_dropped_result_is_caught_in_the_first_runs(drive, bug):
    failures = drive(subject("plain", "gpt-4.1", bug), 3)["failures"]
    assert list(failures) == ["missing-tool-result"]
    assert failures["missing-tool-result"]["steps"] == 1
    messages = failures["missing-tool-result"]["traffic"]["last_request"]["messages"]
    asked = {call["id"] for message in messages for call in message.get("tool_calls", [])}
    assert asked - {message.get("tool_call_id") for message in messages}
    replay = [SAMPLOOP, "replay", failures["missing-tool-result"]["file"]]
    assert subprocess.run(replay, capture_output=True).returncode == 1


def test_an_agent_that_hangs_is_caught(drive):
    failures = drive(subject("plain", "gpt-4.1", "hang"), 1, "--timeout", "1s")["failures"]
    assert "neither sent a request nor exited" in failures["never-ends"]["message"]


@pytest.mark.parametrize("model", ["gpt-4.1", "qwen"])
def test_the_plain_agent_is_clean_without_its_bugs(drive, model):
    assert not drive(subject("plain", model), 20)["failures"]


@pytest.mark.parametrize(
    ("api", "model"), [("anthropic", "claude"), ("openai", "gpt-4.1"), ("compatible", "qwen")]
)
def test_our_direct_loop_is_clean(drive, api, model):
    report = drive([example("agent"), api, model, "Go."], 50)
    assert not report["failures"]
    assert all(report["reached"][fault] for fault in ["invalid-input", "rate-limited"])


@pytest.mark.parametrize(
    "command",
    [
        ["with_pydantic_ai", "openai-chat:gpt-4.1"],
        ["with_pydantic_ai", "anthropic:claude-sonnet-5-5"],
        ["with_openai_agents", "chat_completions"],
    ],
    ids=" ".join,
)
def test_the_frameworks_keep_their_histories_whole_and_stop(drive, command):
    report = drive(subject(*command), 6)
    assert not report["failures"]
    assert report["reached"]["never-stops"] and report["reached"]["unknown-tool"]


def test_an_unsupported_endpoint_is_named():
    command = [SAMPLOOP, "drive", "agent", "--", *subject("with_openai_agents", "responses")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "It asked for POST /v1/responses" in done.stderr
