"""The tools that read, search and change files."""

from collections.abc import Mapping

from flywheel_core.tools.base import AnyTool
from flywheel_core.tools.reading import ListDir, ReadFile
from flywheel_core.tools.searching import GlobTool, Grep
from flywheel_core.tools.writing import EditFile, WriteFile


def file_tools(env: Mapping[str, str]) -> list[AnyTool]:
    return [ReadFile(env), WriteFile(), EditFile(env), ListDir(env), GlobTool(env), Grep(env)]
