"""`samploop drive agent --acp` on Gemini CLI, with no network but loopback and an empty home."""

import json
import os
import subprocess

import pytest

from support import HERE, SAMPLOOP

LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture
def samploop(tmp_path):
    path = os.pathsep.join([str(HERE / "node_modules/.bin"), os.environ["PATH"]])

    def samploop(*arguments):
        return subprocess.run(
            [*LOOPBACK_ONLY, SAMPLOOP, *arguments],
            cwd=HERE / "frameworks",
            env={"PATH": path, "HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    return samploop


def test_a_real_agent_shows_only_its_known_bug(samploop, tmp_path):
    options = ["--seeds", "7", "--allow", "result-lost", "--format", "json", "--out", tmp_path]
    done = samploop("drive", "agent", "--acp", *options, "--", "./coding_agent.sh", "gemini")
    assert done.returncode == 0, done.stdout + done.stderr
    agent = json.loads(done.stdout)["agent"]
    assert {"answered", "cancelled", "killed"} <= agent["turns"].keys()


def test_its_lost_result_replays(samploop):
    done = samploop("replay", "failures/gemini-cli-cancel.json")
    assert done.returncode == 1 and "result-lost" in done.stdout, done.stdout + done.stderr
