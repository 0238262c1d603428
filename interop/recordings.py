"""Measures `samploop check` on other projects' recorded requests to providers.

    uv run --with pyyaml interop/recordings.py target/release/samploop FOLDER

FOLDER holds VCR.py or Ruby VCR cassettes. PyYAML reads them here, apart from samploop's own reader.
Each request that its provider accepted is checked without its status, once as a body alone and
once with its URL, and none should get a `must`. Then its last result is given an id that no call
has, if it has one, and each should get a `must`. Every exception is listed.
"""

import base64
import copy
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

ENDPOINT = re.compile(
    r"(/v1/messages|/chat/completions|/responses|/converse(-stream)?"
    r"|(:g|streamG)enerateContent)([?#]|$)"
)
RESULT_IDS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id", "id")


@dataclass
class Request:
    place: str
    url: str
    body: dict[str, Any]


class Loader(yaml.CSafeLoader):
    """Reads Ruby's binary strings, and passes over objects of a program's own."""


Loader.add_constructor("!binary", lambda _loader, node: base64.b64decode(node.value))
Loader.add_constructor(None, lambda _loader, _node: None)


def body_of(request: dict[str, Any]) -> Any:
    body = request.get("parsed_body") or request.get("body")
    if isinstance(body, dict) and "base64_string" in body:
        body = base64.b64decode(body["base64_string"])
    elif isinstance(body, dict) and "string" in body:
        body = body["string"]
    try:
        return json.loads(body) if isinstance(body, str | bytes) else body
    except ValueError:
        return None


def accepted_requests(folder: Path) -> Iterator[Request]:
    for path in sorted([*folder.rglob("*.yaml"), *folder.rglob("*.yml")]):
        cassette = yaml.load(path.read_bytes(), Loader)
        if not isinstance(cassette, dict):
            continue
        exchanges = cassette.get("interactions") or cassette.get("http_interactions") or []
        for number, exchange in enumerate(exchanges, 1):
            request, response = exchange.get("request") or {}, exchange.get("response") or {}
            status = response.get("status_code") or response.get("status", {}).get("code")
            body = body_of(request)
            if status == 200 and ENDPOINT.search(request.get("uri", "")) and isinstance(body, dict):
                yield Request(f"{path.relative_to(folder)} #{number}", request["uri"], body)


def results(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The objects that answer a call of one of the program's own tools, in any of the five APIs."""
    history = body.get("messages") or body.get("input") or body.get("contents")
    for message in history if isinstance(history, list) else []:
        kinds = ("function_call_output", "custom_tool_call_output")
        if message.get("role") == "tool" or message.get("type") in kinds:
            yield message
        blocks = message.get("content") or message.get("parts")
        for block in blocks if isinstance(blocks, list) else []:
            if not isinstance(block, dict):
                continue
            if block.get("type") == "tool_result":
                yield block
            for key in ("toolResult", "functionResponse", "function_response"):
                if block.get(key):
                    yield block[key]


def spoilt(request: Request) -> Request | None:
    body = copy.deepcopy(request.body)
    for result in reversed(list(results(body))):
        if key := next((key for key in RESULT_IDS if key in result), None):
            result[key] = "spoilt123"
            return Request(request.place, request.url, body)
    return None


def musts(samploop: str, requests: list[Request], with_url: bool) -> list[str | None]:
    """Each request's first `must`: empty if it has none, and None if it was not read."""
    with tempfile.TemporaryDirectory() as folder:
        for number, request in enumerate(requests):
            exchange = {"request": {"method": "POST", "uri": request.url, "body": request.body}}
            saved = {"interactions": [exchange]} if with_url else request.body
            Path(folder, f"{number}.json").write_text(json.dumps(saved, default=str))
        command = [samploop, "check", folder, "--format", "json"]
        report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    found = {Path(file["file"]).stem: "" for file in report["files"] if file["verdict"]}
    for finding in reversed(report["findings"]):
        if finding["level"] == "must":
            found[Path(finding["file"]).stem] = "{code} at {pointer}: {message}".format(**finding)
    return [found.get(str(number)) for number in range(len(requests))]


def measure(samploop: str, name: str, requests: list[Request], is_faulty: bool) -> None:
    for with_url in (False, True):
        right = 0
        for request, must in zip(requests, musts(samploop, requests, with_url), strict=True):
            if must is not None and bool(must) == is_faulty:
                right += 1
            else:
                print(f"  {request.place}: {'not read' if must is None else must or 'no must'}")
        form = "with their URLs" if with_url else "as bodies alone"
        print(f"{name} requests, {form}: {right} of {len(requests)} right")


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    samploop, folder = sys.argv[1], Path(sys.argv[2])
    accepted = list(accepted_requests(folder))
    if not accepted:
        sys.exit(f"{folder} holds no accepted request")
    measure(samploop, "accepted", accepted, is_faulty=False)
    measure(samploop, "spoilt", [it for it in map(spoilt, accepted) if it], is_faulty=True)


if __name__ == "__main__":
    main()
