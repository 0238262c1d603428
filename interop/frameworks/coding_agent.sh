#!/bin/sh
# Starts a coding agent for `samploop drive agent --acp`, with a home folder of its own in which
# telemetry and updates are off. Each start has a new port, so the settings are written each time.
set -eu
export HOME="$SAMPLOOP_SESSIONS/home"
unset XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME CODEX_HOME

write() {
    mkdir -p "$(dirname "$HOME/$1")"
    cat >"$HOME/$1"
}

case $1 in
gemini) # npm install -g @google/gemini-cli
    write .gemini/settings.json <<END
{"privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
 "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}}
END
    export GEMINI_CLI_NO_RELAUNCH=true
    exec gemini --acp --skip-trust -m gemini-2.5-flash
    ;;
qwen) # npm install -g @qwen-code/qwen-code
    write .qwen/settings.json <<END
{"privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
 "general": {"enableAutoUpdate": false}, "tools": {"toolSearch": {"enabled": false}},
 "memory": {"enableManagedAutoMemory": false}, "ui": {"enableFollowupSuggestions": false}}
END
    export OPENAI_MODEL=qwen3 QWEN_CODE_NO_RELAUNCH=1
    exec qwen --acp --auth-type openai --approval-mode default
    ;;
opencode) # npm install -g opencode-ai
    write .config/opencode/opencode.json <<END
{"autoupdate": false, "share": "disabled", "permission": {"*": "ask"},
 "model": "local/m", "enabled_providers": ["local"],
 "provider": {"local": {"npm": "@ai-sdk/openai-compatible", "models": {"m": {"name": "m"}},
                        "options": {"baseURL": "$OPENAI_BASE_URL", "apiKey": "dummy"}}}}
END
    export OPENCODE_DISABLE_AUTOUPDATE=1 OPENCODE_DISABLE_MODELS_FETCH=1 OPENCODE_PURE=1
    export OPENCODE_DISABLE_DEFAULT_PLUGINS=1 OPENCODE_DISABLE_LSP_DOWNLOAD=1 npm_config_offline=true
    exec opencode acp
    ;;
codex) # npm install -g @agentclientprotocol/codex-acp
    write .codex/config.toml <<END
model = "gpt-4.1"
model_provider = "local"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
[model_providers.local]
name = "local"
base_url = "$OPENAI_BASE_URL"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
END
    export INITIAL_AGENT_MODE=read-only NO_BROWSER=1
    exec codex-acp
    ;;
fast-agent) # pip install fast-agent-acp, on Python 3.13
    mkdir -p "$HOME"
    export GENERIC_API_KEY=dummy GENERIC_BASE_URL="$OPENAI_BASE_URL"
    exec fast-agent-acp --model generic.m
    ;;
openhands) # pip install openhands, on Python 3.12
    write .openhands/agent_settings.json <<END
{"kind": "Agent", "tools": [],
 "llm": {"model": "openai/gpt-4.1", "api_key": "dummy", "base_url": "$OPENAI_BASE_URL", "usage_id": "agent"}}
END
    # It ignores the servers of session/load.
    write .openhands/mcp.json <<END
{"mcpServers": {"samploop": {"transport": "http", "url": "$SAMPLOOP_TOOLS_URL"}}}
END
    export LITELLM_LOCAL_MODEL_COST_MAP=True OPENHANDS_SUPPRESS_BANNER=1 HF_HUB_OFFLINE=1
    export FASTMCP_CHECK_FOR_UPDATES=off GIT_ALLOW_PROTOCOL=file
    exec openhands acp
    ;;
*)
    echo "error: no set-up for $1" >&2
    exit 2
    ;;
esac
