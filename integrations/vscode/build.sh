#!/usr/bin/env bash
# Packs the extension with Microsoft's vsce. Usage: build.sh [FILE], by default dist/flywheel.vsix.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
out=${1:-$here/../../dist/flywheel.vsix}
mkdir -p "$(dirname "$out")"
out=$(cd "$(dirname "$out")" && pwd)/$(basename "$out")

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cp "$here"/{package.json,extension.js,README.md} "$here/../../LICENSE" "$stage"
cd "$stage"

vsce=(npx --yes @vscode/vsce@3)
if command -v vsce >/dev/null; then vsce=(vsce); fi
"${vsce[@]}" package --no-dependencies --allow-missing-repository --out "$out"
