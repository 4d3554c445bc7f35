# `flywheel update` drives the real pipx. This version can work through uv, and so offline.
if [ ! -x pipx/bin/pipx ]; then
    python3 -m venv pipx
    pipx/bin/pip install --quiet 'pipx>=1.21'
fi
