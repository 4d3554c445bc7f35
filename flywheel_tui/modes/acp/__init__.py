"""`--acp`: the Agent Client Protocol on standard input and output, for editors."""

import asyncio
import gc
import os
import stat
import sys
from contextlib import redirect_stdout, suppress
from typing import cast

import acp

from flywheel_core.model.errors import ConfigError
from flywheel_core.session import Options
from flywheel_tui.modes.acp.agent import EditorAgent
from flywheel_tui.modes.signals import on_signals


def run(options: Options) -> int:
    gc.freeze()
    gc.enable()
    kinds = {stat.S_IFMT(os.fstat(number).st_mode) for number in (0, 1)}
    if not kinds <= {stat.S_IFIFO, stat.S_IFSOCK}:
        raise ConfigError("--acp is for an editor to start, with pipes for input and output.")
    return asyncio.run(_serve(options))


async def _serve(options: Options) -> int:
    agent = EditorAgent(options)
    reader, writer = await _streams()
    serving = asyncio.ensure_future(
        acp.run_agent(cast("acp.Agent", agent), writer, reader, observers=[agent.observe])
    )
    on_signals(serving.cancel, serving.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await serving
    finally:
        await agent.close()
    return 0


async def _streams() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Whatever else is printed from here on, by a library or a child, goes to standard error."""
    if sys.platform == "win32":
        # There the SDK looks for sys.stdout at each write.
        return await acp.stdio_streams()
    protocol = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with redirect_stdout(protocol):
        return await acp.stdio_streams()
