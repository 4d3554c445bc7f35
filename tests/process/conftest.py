from tests.process.fixtures import backend, env, open_rig, rig

__all__ = ["backend", "env", "open_rig", "rig"]
