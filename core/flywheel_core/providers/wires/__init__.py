"""Wires: how requests and replies are spelled for each family of servers. No I/O."""

from importlib import import_module

from flywheel_core.providers.catalog import WireName
from flywheel_core.providers.wires.base import Wire


def load_wire(name: WireName) -> Wire:
    wire: Wire = import_module(f"{__name__}.{name}").WIRE
    return wire
