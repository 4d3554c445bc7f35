"""Getting the user's yes before something is committed or sent."""

from flywheel_core.controller.controller import Controller
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.questions import Question


async def require_a_yes(
    controller: Controller, question: Question, undone: str, otherwise: str
) -> None:
    """Raise FlywheelError with `undone` unless the user chooses "yes".

    If nobody can be asked, the error gives the question's reason or text, and ends in `otherwise`.
    """
    if not controller.takes_questions:
        shown = f"{question.title}\n\n{question.body}\n\n" if question.body else f"{question.why} "
        raise FlywheelError(f"{shown}{undone} {otherwise}")
    if (await controller.ask(question)).choice != "yes":
        raise FlywheelError(undone)
