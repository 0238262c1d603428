"""Tasks under the official clients: Python 1.x on 2025-11-25, and TypeScript on 2026-07-28."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from support import HERE, SAMPLOOP, SESSION, example, python, serve_http, validator

DEFINITIONS = {
    "sampling/createMessage": "CreateMessageRequest",
    "tasks/get": "GetTaskRequest",
    "tasks/result": "GetTaskPayloadRequest",
    "tasks/cancel": "CancelTaskRequest",
}


def run(*command: str | Path) -> Any:
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def address() -> Iterator[str]:
    with subprocess.Popen([example("slow_report")], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


@pytest.mark.parametrize(
    ("scenario", "text", "sampled", "cancelled", "verdict"),
    [
        ("sampling_tasks", "300 orders", 2, [], "ready"),
        ("call_as_task", "300 orders", 2, [], "ready"),
        ("lost_connection", "300 orders", 2, [], "ready"),
        ("cancelled", "The call was cancelled.", 1, ["task-0"], "cancelled"),
    ],
)
def test_a_run_through_tasks(
    address: str,
    tmp_path: Path,
    scenario: str,
    text: str,
    sampled: int,
    cancelled: list[str],
    verdict: str,
) -> None:
    seen = run(python("mcp1"), HERE / "clients/python_tasks.py", address, scenario)
    assert (seen["text"], seen["sampled"], seen["cancelled"]) == (text, sampled, cancelled)

    log = tmp_path / "wire.jsonl"
    log.write_text("".join(f"{json.dumps(message)}\n" for message in seen["wire"]))
    checked = subprocess.run([SAMPLOOP, "check", log], capture_output=True, text=True)
    assert verdict in checked.stdout.splitlines()[-1], checked.stdout

    for message in seen["wire"]:
        result = message.get("result", {})
        if definition := DEFINITIONS.get(message.get("method")):
            validator(SESSION, definition).validate(message)
        elif "task" in result or "taskId" in result:
            validator(SESSION, "Task").validate(result.get("task", result))


def test_sampling_tasks_over_http() -> None:
    with serve_http("--tasks") as url:
        seen = run(python("mcp1"), HERE / "clients/python_tasks.py", url, "sampling_tasks")
    assert (seen["text"], seen["fetched"]) == ("300", ["task-0", "task-1"])


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_extension(transport: str) -> None:
    with serve_http("--tasks") as url:
        server = url if transport == "http" else [SAMPLOOP, "serve", "--tasks"]
        task = run("node", HERE / "clients/typescript_tasks.js", json.dumps(server))
    assert task["status"] == "completed"
    assert task["result"]["content"] == [{"type": "text", "text": "300"}]
