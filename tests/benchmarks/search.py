"""How grep, glob, `@` completion and read_file scale: python -m tests.benchmarks.search"""

import asyncio
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from flywheel_core.workspace.completion import PathIndex
from tests.support.programs import need
from tests.support.tool_bench import ToolBench, plant

SIZES = (10_000, 100_000)
WORDS = "api core user order model view test util client server cache queue auth store".split()  # noqa: SIM905
QUERIES = ("u", "user", "order_view", "core/api", "srvcch", "usrordvw9", "zzz", "eeeeeeeeeeeeez")


def grow(root, start, end):
    rng = random.Random(start)
    for first in range(start, end, 20):
        folder = "/".join(rng.choices(WORDS, k=rng.randint(2, 4)))
        names = (f"{folder}/{'_'.join(rng.sample(WORDS, 2))}{first + n}.py" for n in range(20))
        plant(root, dict.fromkeys(names, "def handle(request):\n    return request.user\n" * 20))


async def seconds(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def longest_stall(work):
    """How long the event loop went without a turn."""
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        longest = max(longest, await seconds(asyncio.sleep(0.001)) - 0.001)
    await task
    return longest


async def measure(root, home):
    with_ripgrep, built_in = ToolBench(root, home, ("rg",)), ToolBench(root, home)

    async def median(name, bench=with_ripgrep, times=3, **arguments):
        return statistics.median(
            [await seconds(bench.call(name, **arguments)) for _ in range(times)]
        )

    async def bare_ripgrep():
        await (await asyncio.create_subprocess_exec(need("rg"), "ab.sent", ".", cwd=root)).wait()

    index = PathIndex(built_in.project, built_in.env)
    rows = {
        "rg by itself, no match": min([await seconds(bare_ripgrep()) for _ in range(2)]),
        "grep, ripgrep, no match": await median("grep", pattern="ab.sent"),
        "grep, built-in, no match": await median("grep", built_in, 1, pattern="ab.sent"),
        "grep, ripgrep, common word": await median("grep", pattern="request"),
        "glob": await median("glob", pattern="**/user_*9.py"),
        "read_file, 200 lines": await median("read_file", times=200, path="small.py"),
        "completion, first use": await seconds(index.complete("u")),
    }
    keystrokes = [await seconds(index.complete(query)) for query in QUERIES]
    rows["completion, median keystroke"] = statistics.median(keystrokes)
    rows["completion, slowest keystroke"] = max(keystrokes)
    fresh = PathIndex(built_in.project, built_in.env)
    rows["completion, longest loop stall"] = await longest_stall(fresh.complete("zzz"))
    return rows


async def main():
    scratch = Path(tempfile.mkdtemp()).resolve()
    try:
        root = scratch / "project"
        plant(root, {"small.py": "value = compute(left, right)  # a line\n" * 200})
        subprocess.run(["git", "init", "-q"], cwd=root, check=True)
        columns = []
        for start, end in zip((0, *SIZES), SIZES, strict=False):
            grow(root, start, end)
            columns.append(await measure(root, scratch / "user" / ".flywheel"))
    finally:
        shutil.rmtree(scratch)
    print(f"{'milliseconds':32}{SIZES[0]:>10,}{SIZES[1]:>10,}     ratio")
    for name, small in columns[0].items():
        large = columns[1][name]
        print(f"{name:32}{small * 1000:10.2f}{large * 1000:10.2f}{large / small:10.1f}")


if __name__ == "__main__":
    asyncio.run(main())
