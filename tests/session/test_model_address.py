import json

import pytest

from flywheel_core.session import Options, Session
from tests.support.agent import Person
from tests.support.command import NOWHERE
from tests.support.model_server import say


@pytest.mark.parametrize("turn_between", [False, True])
async def test_another_model_never_means_another_address(agent, turn_between):
    def save(**settings):
        agent.home.mkdir(exist_ok=True)
        (agent.home / "settings.json").write_text(json.dumps({"provider": "openai", **settings}))

    save(baseUrl=f"{agent.server.url}/v1", model="scripted")
    agent.server.add(say("One."), say("Two."), say("Three."))
    person = Person([])
    session = Session(Options(agent.project, agent.env), person.answer)
    session.subscribe(person.events.append)
    try:
        await session.submit("Hello")
        save(baseUrl=f"{NOWHERE}/v1", model="scripted")
        if turn_between:
            await session.submit("Again")
        await session.submit("/model other")
        assert "another address" in person.notices
        assert (await session.submit("Still there?")).status == "done"
    finally:
        await session.close()
