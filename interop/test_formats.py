"""The official SDKs read all that the played providers send, and get no blame for what follows."""

import subprocess

import pytest

from support import HERE, example, python

CLIENTS = """chat chat-compatible chat-deepseek chat-gemini responses responses-previous
responses-conversation anthropic anthropic-thread gemini-2 gemini-3 bedrock-claude bedrock-nova"""


@pytest.mark.parametrize("client", CLIENTS.split())
def test_an_official_sdk_reads_every_kind_of_response(client, tmp_path):
    script = HERE / "sdks/read_everything.py"
    environment = {"HOME": tmp_path, "AWS_EC2_METADATA_DISABLED": "true"}
    command = [python("sdks"), script, example("played_provider"), client]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout[-500:] + done.stderr
