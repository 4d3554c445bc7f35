"""`flywheel doctor --live`: says what the check will spend, and then runs it."""

import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from flywheel_core.config.settings import Settings
from flywheel_core.context.usage import total
from flywheel_core.model.delegated import Spent
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.model.messages import ModelInfo, Usage
from flywheel_core.project.project import Project
from flywheel_core.providers.connect import connect
from flywheel_core.providers.live_check import REPLY_TOKENS, REQUESTS, Finding, LiveCheck
from flywheel_core.providers.prices import pricer
from flywheel_core.secrets.keys import Keys
from flywheel_core.util.text import escape_controls, plural


async def live_findings(
    settings: Settings, project: Project, home: Path, env: Mapping[str, str]
) -> list[Finding]:
    """Check the model that a session would use. Nothing of the project is sent to it."""
    settings = replace(
        settings, enable_extended_thinking=True, enable_prompt_cache=True, max_tokens=REPLY_TOKENS
    )
    private = (project.root, *project.extra, home)
    try:
        model = await connect(settings, env, Keys(home, env), private, home, look_up=True)
    except FlywheelError as error:
        return [Finding("connection", "problem", str(error))]
    info, check = model.info, LiveCheck(model)

    def price(usage: Usage) -> float | None:
        return pricer(settings, home)(Spent(info.backend, info.model, usage, info.local))

    try:
        _announce(info, check.most, price(check.most), settings.max_cost)
        findings = await check.run()
    finally:
        await model.close()
    if used := total(reply.usage for reply in check.replies if reply.usage):
        spent = f"{plural(len(check.replies), 'request')}, {_amount(used, price(used))}"
        findings.append(Finding("spent", "ok", spent))
    return findings


def _announce(info: ModelInfo, most: Usage, dollars: float | None, limit: float | None) -> None:
    """Say what will be spent. At a terminal, ask before spending money."""
    plan = f"The live check sends {REQUESTS} requests to {info.label}."
    print(escape_controls(f"{plan} At most about {_amount(most, dollars)}."), file=sys.stderr)
    if limit and (dollars is None or dollars > limit):
        raise ConfigError(f"That may pass maxCost, which is ${limit:g}. Raise it to run the check.")
    if dollars != 0 and sys.stdin and sys.stdin.isatty():
        print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise FlywheelError("The live check was not run.")


def _amount(usage: Usage, dollars: float | None) -> str:
    cost = "price unknown" if dollars is None else f"${dollars:.3f}" if dollars else "free"
    return f"{usage.input or 0:,} tokens in and {usage.output or 0:,} out ({cost})"
