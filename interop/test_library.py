"""The library's own tests that need more than Rust, and that `cargo test` therefore ignores."""

import re
import subprocess

from support import HERE, spec


def passed(name):
    """Runs the ignored tests that match `name`, and counts them."""
    command = ["cargo", "test", "--all-features", "--test", "runtime", "--", "--ignored", name]
    done = subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return int(re.search(r"(\d+) passed", done.stdout)[1])


def test_the_redis_ledger():
    assert passed("redis") > 0


def test_the_official_examples_are_admitted():
    spec()
    assert passed("official") > 0
