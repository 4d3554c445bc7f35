import contextlib

import pytest

from tests.process.rig import BACKENDS, Rig
from tests.support.command import clean_env
from tests.support.programs import missing


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def env(home, backend):
    return clean_env(home, ("bwrap", "setsid", "timeout"), FLYWHEEL_SANDBOX_BACKEND=backend)


@pytest.fixture
async def open_rig(project, home, env, backend):
    async with contextlib.AsyncExitStack() as stack:

        async def open_rig(root=project, **options):
            rig = await stack.enter_async_context(Rig(root, home, env, **options))
            if rig.info.problem:
                missing(f"{backend} does not work here: {rig.info.problem}")
            return rig

        yield open_rig


@pytest.fixture
async def rig(open_rig):
    return await open_rig()
