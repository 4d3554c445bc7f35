"""Builds the standalone program for this system into dist/, with SHA256SUMS.

conda-pack packs conda-forge's Python, which is built with PGO and LTO. It stays a real
interpreter, so the helpers that Flywheel starts run as they do from a wheel.
Needs micromamba and, except on Windows, a C compiler.
"""

import hashlib
import io
import json
import os
import platform
import runpy
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

PYTHON = "3.13"  # With 3.14, the first request takes a tenth longer.
PACKAGER = "conda-pack==0.9.2"
EXTRAS = "aws,google,grpc"
OLDEST_GLIBC = 28

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent
WORK = CHECKOUT / "build" / "standalone"
WINDOWS = sys.platform == "win32"
INTERPRETER = "python.exe" if WINDOWS else "bin/python3"
LIBRARY = "Lib" if WINDOWS else f"lib/python{PYTHON}"
NAMES = runpy.run_path(str(CHECKOUT / "core/flywheel_core/version.py"))

UNUSED = (
    "bin/* sbin/* Scripts/* etc/* share/* man/* include/* Library/include/* conda-meta/* "
    "*-conda-linux-gnu/* compiler_compat/* *.a *.pdb *.pyc lib/pkgconfig/* lib/cmake/* "
    "lib/libpython* lib/libgomp* lib/libitm* lib/libquadmath* lib/sqlite* "
    "lib/tcl* lib/tk* lib/itcl* lib/tdbc* lib/thread* lib/libtcl* lib/libtk* "
    "lib/terminfo* lib/libreadline* lib/libhistory* lib/libncurses* lib/libtinfo* "
    "lib/libform* lib/libmenu* lib/libpanel*"
)
UNUSED_MODULES = (
    "site-packages/* test/* idlelib/* tkinter/* turtledemo/* ensurepip/* config-* "
    "lib-dynload/_tkinter* lib-dynload/_test* lib-dynload/readline* lib-dynload/_curses*"
)


def run(*command: str | Path) -> None:
    subprocess.run([str(word) for word in command], check=True)


def fetch_python(prefix: Path) -> None:
    where = ("--prefix", prefix, "--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--yes", "--quiet", *where, f"python={PYTHON}", "python-gil", "pip")


def add_flywheel(prefix: Path, folder: Path) -> None:
    """Install Flywheel and its extras, with the versions of libraries that are tested."""
    pip = (prefix / INTERPRETER, "-I", "-m", "pip", "--quiet")
    run(*pip, "wheel", "--no-deps", "--wheel-dir", WORK, CHECKOUT)
    (wheel,) = WORK.glob("*.whl")
    packages = folder / LIBRARY / "site-packages"
    options = ["--no-compile", "--only-binary=:all:", f"--target={packages}"]
    if sys.platform == "linux":  # Or the program would need this machine's glibc.
        tags = ("manylinux2014", *(f"manylinux_2_{n}" for n in range(5, OLDEST_GLIBC + 1)))
        options += (f"--platform={tag}_{platform.machine()}" for tag in tags)
    pins = CHECKOUT / "requirements-dev.txt"
    run(*pip, "install", *options, "--constraint", pins, f"{wheel}[{EXTRAS}]")
    # These hold paths of this machine.
    shutil.rmtree(packages / "bin")
    next(packages.glob("flywheel_tui-*/direct_url.json")).unlink()


def pack(prefix: Path, folder: Path) -> None:
    """Copy what is used of Python into a folder that runs from anywhere."""
    tools = WORK / "packager"
    run(sys.executable, "-m", "venv", tools)
    programs = tools / ("Scripts" if WINDOWS else "bin")
    run(programs / "python", "-m", "pip", "install", "--quiet", PACKAGER)
    filters = [f"--exclude={pattern}" for pattern in UNUSED.split()]
    filters += (f"--exclude={LIBRARY}/{pattern}" for pattern in UNUSED_MODULES.split())
    filters += (f"--include=bin/python{ending}" for ending in ("", "3", PYTHON))
    output = ("--format=no-archive", "--output", folder)
    run(programs / "conda-pack", "--quiet", "--prefix", prefix, *output, *filters)
    added = folder / programs.name
    (unpack,) = (path for path in added.glob("conda-unpack*") if path.suffix != ".exe")
    (folder / "relocate").mkdir()
    unpack.rename(folder / "relocate" / "__main__.py")
    (added / "conda_unpack_progress.py").rename(folder / "relocate" / "conda_unpack_progress.py")
    for path in (*added.iterdir(), *folder.glob("tmp*")):
        if not path.name.startswith("python"):
            path.unlink()


def add_licences(prefix: Path, folder: Path) -> None:
    """Add those of Python and its C libraries. Each wheel brings its own."""
    shutil.copy(CHECKOUT / "LICENSE", folder)
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_bytes())
        texts = Path(package["link"]["source"], "info", "licenses")
        if texts.is_dir() and any((folder / name).exists() for name in package["files"]):
            shutil.copytree(texts, folder / "licenses" / record.stem)


def add_launcher(folder: Path) -> None:
    shutil.copy(HERE / "start.py", folder)
    if WINDOWS:
        (stub,) = WORK.glob("python/Lib/site-packages/pip/_vendor/distlib/t64.exe")
        (folder / "flywheel.exe").write_bytes(windows_launcher(stub))
    else:
        static = ["-static", "-s"] if sys.platform == "linux" else []
        compiler = os.environ.get("CC", "cc")
        run(compiler, "-O2", *static, "-o", folder / "flywheel", HERE / "launcher.c")


def windows_launcher(stub: Path) -> bytes:
    """Return the kind of .exe that pip writes for a command, with a relative path to Python."""
    main = (  # Helpers must get this version's Python, even after an update.
        "import runpy, sys\n"
        "sys.executable = sys._base_executable\n"
        "runpy.run_path(sys.base_prefix + '\\\\start.py')\n"
    )
    with zipfile.ZipFile(script := io.BytesIO(), "w") as archive:
        archive.writestr("__main__.py", main)
    return stub.read_bytes() + b"#!<launcher_dir>\\python.exe -I\n" + script.getvalue()


def optimise(folder: Path) -> None:
    """Drop debugging symbols, pack the modules that a start loads, and compile them all."""
    if sys.platform == "linux":
        modules = (folder / LIBRARY / "lib-dynload").glob("*.so")
        for path in (folder / "bin" / f"python{PYTHON}", *modules, *folder.glob("lib/*.so*")):
            if not path.is_symlink() and path.read_bytes().startswith(b"\x7fELF"):
                # Not in place: it may be a hard link into micromamba's cache.
                run("strip", "--strip-unneeded", "-o", WORK / "stripped", path)
                (WORK / "stripped").replace(path)
    run(folder / INTERPRETER, "-I", "-B", HERE / "packed.py")
    shutil.copy(HERE / "packed.py", folder / LIBRARY / "site-packages" / "sitecustomize.py")
    # Bytecode that is tied to no file's time stays valid however the folder is copied.
    options = ("-q", "-f", "--invalidation-mode=unchecked-hash", "-s", folder)
    run(folder / INTERPRETER, "-I", "-B", "-m", "compileall", *options, folder / LIBRARY)


def archive(folder: Path, output: Path) -> Path:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        member.mode &= 0o755
        return member

    output.mkdir(exist_ok=True)
    path = output / f"flywheel-{NAMES['VERSION']}-{NAMES['system_name']()}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6) as packed:
        packed.add(folder, "flywheel", filter=anonymous)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    (output / "SHA256SUMS").write_bytes(f"{digest}  {path.name}\n".encode())
    return path


def main() -> None:
    for program in ("micromamba", *([] if WINDOWS else [os.environ.get("CC", "cc")])):
        if not shutil.which(program):
            sys.exit(f"{program} is not on PATH. Install it, then run this again.")
    if WORK.exists():
        shutil.rmtree(WORK)
    WORK.mkdir(parents=True)
    prefix, folder = WORK / "python", WORK / "flywheel"
    fetch_python(prefix)
    pack(prefix, folder)
    add_flywheel(prefix, folder)
    add_licences(prefix, folder)
    add_launcher(folder)
    optimise(folder)
    run(folder / "flywheel", "update", "--self-check")
    print(f"Built {archive(folder, CHECKOUT / 'dist')}. Install it with: sh install.sh dist")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed with exit code {error.returncode}. Its output is above.")
