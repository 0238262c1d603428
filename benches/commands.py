"""Times builds of the `samploop` command side by side, and prints a column for each.

Each figure is CPU time, without that of the scripted client.
A dash stands for work that a build cannot do. See docs/performance.md.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import histories
from client import SESSION, STATELESS, Client, Run

ROOT = Path(__file__).resolve().parent.parent
PIPE, NOWHERE = subprocess.PIPE, subprocess.DEVNULL

CEILINGS = ["requests", "tool_calls", "calls_per_tool", "parallel_calls", "total_tokens", "spend"]
ROOMY = "".join(
    f"budget.max_{name} = 1000000000\n" for name in [*CEILINGS, "bytes_in", "bytes_out"]
)
ROOMY += "budget.max_state_bytes = 5000000\n"

ESCAPED = {"type": "text", "text": 'line "one"\n\tprix : 5 €, 数据 🦀 C:\\temp\n' * 4000}
IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0K" * 125_000}

# What a build is given, and its figure for that.
Row = tuple[str, Callable[[str], str]]


def finish(process: "subprocess.Popen[bytes]", expected: int = 0) -> float:
    """The CPU seconds of a process, and of those that it has waited for."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expected:
        raise RuntimeError(f"{process.args!r} exits with {process.returncode}")
    return usage.ru_utime + usage.ru_stime


def seconds(*command: str | Path, expected: int = 0) -> float:
    return finish(subprocess.Popen(command, stdout=NOWHERE, stderr=NOWHERE), expected)


def serve(build: str, revision: str, run: Run, times: int, log: list[bytes] | None = None) -> float:
    options = ["--policy", "roomy.toml", *(["--tasks"] if run.as_task else [])]
    server = subprocess.Popen([build, "serve", *options], stdin=PIPE, stdout=PIPE, stderr=NOWHERE)
    assert server.stdin and server.stdout
    with server.stdin, server.stdout:
        client = Client(server.stdin, server.stdout, revision)
        client.log = log
        client.connect()
        for _ in range(times):
            client.play(run)
    return finish(server)


def duration(time: float) -> str:
    scale, unit = (1, "s") if time >= 1 else (1e3, "ms") if time >= 1e-3 else (1e6, "µs")
    return f"{time * scale:.3g} {unit}"


def serving() -> Iterator[Row]:
    def figure(revision: str, run: Run, times: int, build: str) -> str:
        # The difference leaves out start-up, and the first use of each page of memory.
        warm = serve(build, revision, run, times)
        return duration((serve(build, revision, run, 3 * times) - warm) / (2 * times))

    for name, run, times in [
        ("Two calls", Run(), 1000),
        ("The same as a task", Run(as_task=True), 500),
        ("100 rounds", Run(rounds=100), 20),
        ("100 rounds as a task", Run(rounds=100, as_task=True), 4),
        ("1,000 parallel calls", Run(calls=1000), 30),
        ("200 KB of escaped text", Run(beside=(ESCAPED,)), 50),
        ("A 1 MB image", Run(beside=(IMAGE,)), 20),
    ]:
        for revision in SESSION, STATELESS:
            yield f"{name}, on {revision}", partial(figure, revision, run, times)


def searching() -> Iterator[Row]:
    def figure(words: str, build: str) -> str:
        return duration(seconds(build, *words.split()))

    def planted(build: str) -> str:
        listed = subprocess.check_output([build, "list", "bugs"], text=True).splitlines()
        search = partial(seconds, build, "sim", "--jobs", "1", expected=1)
        return duration(sum(search("--plant", line.split()[0]) for line in listed))

    def served(build: str) -> str:
        return duration(seconds(build, "drive", "server", "--seeds", "2000", "--", build, "serve"))

    def agent(build: str) -> str:
        worker = [sys.executable, str(ROOT / "interop/agent_subjects/bare.py")]
        options = ["--call-all", "--worker", "--seeds", "200"]
        return duration(seconds(build, "drive", "agent", *options, "--", *worker))

    for words in [
        "sim",
        "sim --profile baseline",
        "sim --seeds 1",
        "sim --exhaustive --scope 2,2,2",
    ]:
        yield f"`{words}`", partial(figure, words)
    yield "`sim --plant`: find, shrink and save every planted bug", planted
    yield "`drive server`, 2,000 runs against `serve`, with the server's time", served
    yield "`drive agent`, 200 runs against a bare Python worker, with its time", agent


def checking(build: str) -> Iterator[Row]:
    def recorded(revision: str, run: Run, times: int) -> str:
        log: list[bytes] = []
        serve(build, revision, run, times, log)
        return b"".join(log).decode()

    def figure(file: Path, build: str) -> str:
        return f"{file.stat().st_size / 1e6 / seconds(build, 'check', file):,.0f} MB/s"

    logs: list[tuple[str, str, Callable[[], str]]] = [
        ("MCP, long runs", "jsonl", lambda: recorded(SESSION, Run(rounds=100), 15)),
        ("MCP, short runs", "jsonl", lambda: recorded(SESSION, Run(), 8000)),
        ("The same on 2026-07-28", "jsonl", lambda: recorded(STATELESS, Run(), 5000)),
        ("The same as tasks", "jsonl", lambda: recorded(SESSION, Run(as_task=True), 5000)),
        ("One request to a provider", "json", lambda: histories.request(10_000)),
        ("A HAR file", "har", lambda: histories.har(3000)),
        ("A VCR cassette", "yaml", lambda: histories.cassette(3000)),
        ("A coding agent's session", "jsonl", lambda: histories.session(20_000)),
    ]
    for name, suffix, text in logs:
        file = Path(f"log.{suffix}")
        size = file.write_bytes(text().encode())
        yield f"{name}, {size / 1e6:.0f} MB", partial(figure, file)


def cell(figure: Callable[[str], str], build: str) -> str:
    try:
        return figure(build)
    except (RuntimeError, ValueError, BrokenPipeError) as error:
        print(error, file=sys.stderr)
        return "–"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["serve", "search", "check"])
    parser.add_argument("builds", nargs="+", type=os.path.abspath, metavar="BUILD")
    options = parser.parse_args()
    builds: list[str] = options.builds
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("roomy.toml").write_text(ROOMY)
        tables = {"serve": serving(), "search": searching(), "check": checking(builds[0])}
        for name, figure in tables[options.table]:
            print(f"| {name} | {' | '.join(cell(figure, build) for build in builds)} |", flush=True)


if __name__ == "__main__":
    main()
