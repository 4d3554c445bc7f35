"""Commands about the program itself, its todos and its jobs."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from flywheel_core.config.loader import save_settings
from flywheel_core.controller.reload import refresh_settings
from flywheel_core.model.errors import ConfigError
from flywheel_core.model.events import ExitRequested
from flywheel_core.model.views import Prose, Table, View
from flywheel_core.slash.command import command, one_of, words
from flywheel_core.slash.custom import command_list
from flywheel_core.util.text import one_line
from flywheel_core.version import VERSION

if TYPE_CHECKING:
    from flywheel_core.controller.controller import Controller

_BUBO = """\
  ,___,
  (O,O)
  /)_)
 --"-"--"""


@command("help", "List the commands", aliases=("",), reserved=True, remote="read")
async def help_(controller: Controller, text: str) -> View:
    rows = tuple((f"/{c.name} {c.arguments}".strip(), c.summary) for c in command_list(controller))
    footer = "Anything else is a request. @path attaches a file; !command runs your own command."
    return Table("Commands", ("Command", "What it does"), rows, footer)


@command("exit", "Leave Flywheel (also /quit)", aliases=("quit",), reserved=True, in_editors=False)
async def exit_(controller: Controller, text: str) -> None:
    controller.publish(ExitRequested())


@command("about", "Meet Bubo, Flywheel's watchful owl", reserved=True, remote="read")
async def about(controller: Controller, text: str) -> View:
    return Prose(
        f"Flywheel {VERSION}. This is Bubo, Flywheel's watchful owl.\n"
        "Bubo stays up so that you need not: every change is noted and can be taken back (/undo), "
        "and every decision goes in a ledger that anyone can check (/ledger).",
        _BUBO,
    )


@command("status", "Show the session, model, mode and sandbox", reserved=True, remote="read")
async def status(controller: Controller, text: str) -> View:
    sandbox = await controller.conversation.checkout.shell.sandbox(proven=True)
    now = controller.status
    window = f" of {now.context_window:,}" if now.context_window else ""
    rows = (
        ("Folder", now.folder),
        ("Branch", now.branch or "none"),
        ("Model", now.model or "not connected"),
        ("Mode", now.mode),
        ("Sandbox", sandbox.label),
        ("Language servers", await controller.conversation.language_servers.status()),
        ("Context", f"about {now.context_tokens:,}{window} tokens"),
        ("Tokens used", "none reported" if now.tokens is None else f"{now.tokens:,}"),
        ("Doing", now.activity or "nothing"),
        ("Session", now.session_id),
        ("Ledger", await controller.verify()),
    )
    return Table("Status", ("Item", "Value"), rows)


@command(
    "theme",
    "Switch between dark and light, or follow the terminal",
    "[auto|dark|light]",
    reserved=True,
    in_editors=False,
)
async def theme(controller: Controller, text: str) -> str:
    now = (
        controller.background if controller.settings.theme == "auto" else controller.settings.theme
    )
    chosen = one_of(text or ("light" if now == "dark" else "dark"), ("auto", "dark", "light"))
    controller.conversation.project.flags["theme"] = chosen
    await refresh_settings(controller)
    await asyncio.to_thread(save_settings, controller.conversation.host.home, theme=chosen)
    return f"Theme: {chosen}."


@command("todo", "Show the model's todo list", aliases=("todos",), reserved=True, remote="read")
async def todo(controller: Controller, text: str) -> View:
    rows = tuple((item.status.replace("_", " "), item.text) for item in controller.todos)
    return Table("Todos", ("State", "Todo"), rows, "" if rows else "There are none.", "todos")


@command("background", "Let the running command go on as a job", remote="write")
async def background(controller: Controller, text: str) -> None:
    if not controller.send_to_background():
        raise ConfigError("No command is running. Use /background while the model waits for one.")


@command(
    "jobs",
    "List background jobs, show one's output, or stop one",
    "[ID|stop ID]",
    reserved=True,
    remote="read",
)
async def jobs(controller: Controller, text: str) -> View | str:
    match words(text):
        case ["stop", job_id]:
            await controller.conversation.checkout.jobs.stop(job_id)
            return f"Job {job_id} is stopped."
        case [job_id]:
            return controller.job_output(job_id) or f"Job {job_id} has printed nothing."
        case []:
            rows = tuple(
                (
                    job.id,
                    job.state.replace("_", " "),
                    f"{(job.ended or time.time()) - job.started:.0f} s",
                    one_line(job.command),
                )
                for job in controller.jobs
            )
            footer = "" if rows else "There are none."
            return Table("Jobs", ("Job", "State", "Age", "Command"), rows, footer, "jobs")
        case _:
            raise ConfigError("Use /jobs, /jobs ID or /jobs stop ID.")


@command("files", "Find files to mention with @", "TEXT", reserved=True, in_editors=False)
async def files(controller: Controller, text: str) -> str:
    return "\n".join(await controller.complete_path(text)) or "No file matches."
