#!/usr/bin/env bash
# Leaves the runner with a sandbox that Flywheel has seen hold, or fails.
set -euo pipefail

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

if ! command -v bwrap >/dev/null; then
    { as_root apt-get update -qq && as_root apt-get install -y -qq bubblewrap; } ||
        echo "::warning::bubblewrap could not be installed, so Landlock is tried."
fi

# Ubuntu keeps user namespaces from ordinary users. That is lifted only on a throwaway machine.
if [ "${RUNNER_ENVIRONMENT:-}" = github-hosted ] && ! bwrap --ro-bind / / true 2>/dev/null; then
    as_root sysctl -q -w kernel.apparmor_restrict_unprivileged_userns=0 ||
        echo "::warning::bubblewrap cannot use user namespaces, so Landlock is tried."
fi

exec "$PLACE/venv/bin/python" "$(dirname "$0")/steps.py" sandbox
