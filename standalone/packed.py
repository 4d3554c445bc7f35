"""Loads the standalone program's usual modules from one file, which spares a search for each.

The modules' own files stay, for their data, their source in a traceback, and helper programs.
Run as a program, this writes that file: an index, then each module's bytecode. The program's
Python then has it as `sitecustomize`.
"""

import _imp
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec, SourceFileLoader
    from importlib.util import spec_from_file_location
    from types import CodeType
else:  # The same objects, which Python has loaded already.
    from _frozen_importlib_external import SourceFileLoader, spec_from_file_location

PACK = os.path.join(sys.base_prefix, "modules.pack")
OWN = ("flywheel_core", "flywheel_tui", "flywheel_widgets")
LATER = ("flywheel_core.providers.transport", "cryptography.hazmat.primitives.asymmetric.ed25519")
"""A first request loads these too."""
Index = dict[str, tuple[str, int, int]]
"""Each module's source in the program's folder, and its bytecode's place and size in the pack."""


class Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, place: int, size: int) -> None:
        super().__init__(name, path)
        self._place, self._size = place, size

    def get_code(self, fullname: str) -> "CodeType":
        # Not mapped, which would keep all of it in memory. Not kept open, since threads import too.
        with open(PACK, "rb", buffering=0) as file:
            file.seek(self._place)
            code: CodeType = marshal.loads(file.read(self._size))
        _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined]
        return code


class Finder:
    def __init__(self) -> None:
        with open(PACK, "rb") as file:
            self._index: Index = marshal.loads(file.read(int.from_bytes(file.read(4))))
            self._start = file.tell()

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if name not in self._index:
            return None
        source, place, size = self._index[name]
        loader = Loader(name, f"{sys.base_prefix}{os.sep}{source}", self._start + place, size)
        return spec_from_file_location(name, loader.path, loader=loader)


def write() -> None:
    """Pack all of Flywheel, and the modules of others that a session loads."""
    from importlib import import_module
    from pathlib import Path

    command = import_module("flywheel_tui.commands.update")
    for name in (*command.PARTS, *LATER):
        import_module(name)
    specs = (getattr(module, "__spec__", None) for module in list(sys.modules.values()))
    sources = {
        spec.name: Path(spec.loader.path)
        for spec in specs
        if spec and type(spec.loader) is SourceFileLoader
    }
    for top in (Path(import_module(name).__path__[0]) for name in OWN):
        for path in top.rglob("*.py"):
            parts = path.relative_to(top.parent).with_suffix("").parts
            sources[".".join(parts).removesuffix(".__init__")] = path
    index: Index = {}
    bytecode = bytearray()
    for name, path in sources.items():
        source = str(path.relative_to(sys.base_prefix))
        data = marshal.dumps(compile(path.read_bytes(), source, "exec", dont_inherit=True))
        index[name] = source, len(bytecode), len(data)
        bytecode += data
    head = marshal.dumps(index)
    Path(PACK).write_bytes(len(head).to_bytes(4) + head + bytecode)


if __name__ == "__main__":
    write()
elif os.path.basename(sys.argv[0]) in ("start.py", "flywheel.exe"):  # A helper may set sys.path.
    sys.meta_path.insert(0, Finder())
