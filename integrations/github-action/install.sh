#!/usr/bin/env bash
# Installs the Flywheel that this file came with, at the dependency versions that its tests ran on.
set -euo pipefail

if [ "$RUNNER_OS" != Linux ]; then
    echo "::error::The Flywheel action needs a Linux runner."
    exit 1
fi

source=$(cd "$(dirname "$0")/../.." && pwd)
place=$(mktemp -d "$RUNNER_TEMP/flywheel.XXXXXX")
# Not the workspace, where a module of the project's could stand in for venv or pip.
cd "$place"
"$PYTHON" -m venv --without-pip venv
"$PYTHON" -m pip --python venv/bin/python install --quiet --disable-pip-version-check \
    --constraint "$source/requirements-dev.txt" "$source"

# Only the command goes on PATH, so the project keeps its own Python.
mkdir bin record
ln -s "$place/venv/bin/flywheel" bin/flywheel
echo "$place/bin" >>"$GITHUB_PATH"
echo "place=$place" >>"$GITHUB_OUTPUT"
