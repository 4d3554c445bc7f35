"""What a command can and cannot reach. Every target is a file or socket made by the test."""

import os
import shlex
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from flywheel_core.config.nested import CustomProvider
from flywheel_core.model.errors import ToolError
from flywheel_core.process.sandboxes import landlock


def python(code):
    return f"python -c {shlex.quote(code)}"


def put(path, text="secret-content"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True).strip()


@pytest.mark.slow
async def test_nothing_outside_the_project_is_written(rig, project, tmp_path):
    outside = put(tmp_path / "outside", "before")
    (project / "link").symlink_to(outside)
    truncate = python("import os; os.truncate('../outside', 0)")
    for command in ("echo x >../outside", "echo x >link", "rm ../outside", "mkdir ../d", truncate):
        outcome = await rig.run(command)
        assert outcome.is_error
        assert f"{rig.info.name} sandbox" in outcome.text and "$TMPDIR" in outcome.text
    assert outside.read_text() == "before"
    assert not (tmp_path / "d").exists()


@pytest.mark.parametrize("backend", ["bubblewrap"])
async def test_a_staged_change_reaches_the_project_only_when_applied(rig, project):
    put(project / "gone")
    outcome = await rig.call("run", cmd="echo hi >new; rm gone; cat new")
    assert outcome.text == "hi\n[exit 0]"
    assert sorted(outcome.proposal.changes.paths) == ["gone", "new"]
    await outcome.proposal.discard()
    assert sorted(os.listdir(project)) == [".git", "gone"]


@pytest.mark.parametrize("backend", ["bubblewrap-plain", "landlock"])
async def test_without_an_overlay_a_command_writes_the_project_itself(rig, project):
    put(project / ".gitignore", "data/\n")
    outcome = await rig.call("run", cmd="mkdir data; echo x >data/out; echo x >new")
    assert (outcome.way, outcome.proposal.changes.paths) == ("watched", ("data/out", "new"))
    assert outcome.proposal.changes.source_paths == ("new",)
    assert (project / "new").exists() and (project / "data" / "out").exists()
    await outcome.proposal.discard()


async def test_temporary_files_go_with_the_session(rig):
    path = f"/tmp/flywheel-test-{os.urandom(6).hex()}"
    await rig.output(f"echo a > {path}")
    await rig.output(f"test -s {path}")
    await rig.shell.close()
    assert not os.path.exists(path)


async def test_a_build_folder_that_links_out_is_not_opened(rig, project, tmp_path):
    put(project / ".gitignore", "build\n")
    (tmp_path / "elsewhere").mkdir()
    (project / "build").symlink_to(tmp_path / "elsewhere")
    assert (await rig.run("touch build/x")).is_error
    assert not os.listdir(tmp_path / "elsewhere")


@pytest.mark.slow
async def test_read_only_forbids_every_write_to_the_project(open_rig, project):
    put(project / ".gitignore", "build/\n")
    (project / "build").mkdir()
    rig = await open_rig(sandbox="read-only")
    for command in ("touch new", "touch build/new"):
        assert "--sandbox read-only" in (await rig.run(command)).text
    with pytest.raises(ToolError, match="read-only"):
        await rig.run("touch new", outside_sandbox="to push")
    await rig.call("run_background", cmd="touch new build/new")
    assert "[job 1 failed" in (await rig.call("processes", id=1, wait=60)).text
    assert list(rig.tools["run"].spec().parameters["properties"]) == ["cmd", "workdir", "timeout"]
    assert not list(project.rglob("new"))


@pytest.mark.slow
async def test_keys_are_out_of_reach(open_rig, env, home, tmp_path):
    user = home.parent
    account = put(tmp_path / "keys" / "account.json")
    (user / ".kube").symlink_to(put(tmp_path / "dotfiles" / "kube" / "config").parent)
    files = [put(user / name) for name in (".ssh/id", ".aws/credentials", ".config/gh/hosts.yml")]
    files += [put(home / "vault.json"), account, tmp_path / "dotfiles" / "kube" / "config"]
    env |= {"GOOGLE_APPLICATION_CREDENTIALS": str(account), "SSH_AUTH_SOCK": "/nowhere"}
    env |= {"ANTHROPIC_API_KEY": "a", "GITHUB_TOKEN": "b", "ODD_NAME": "c", "ORDINARY": "d"}
    env["GATE"], headers = "e", {"X-Auth": "Bearer ${GATE}", "X-Team": "${ORDINARY}"}
    own = CustomProvider("http://x", api_key_env="ODD_NAME", headers=headers)
    rig = await open_rig(providers={"x": own})

    for path in (*files, "~/.ssh/id", "~/.config/gh/hosts.yml", "~/.kube/config"):
        outcome = await rig.run(f'cat {path} || (ln {path} "$TMPDIR/l" && cat "$TMPDIR/l")')
        assert outcome.is_error and "secret-content" not in outcome.text, path
    names = {line.partition("=")[0] for line in (await rig.output("env")).splitlines()}
    assert "ORDINARY" in names
    assert not names & {"ANTHROPIC_API_KEY", "GITHUB_TOKEN", "ODD_NAME", "GATE", "SSH_AUTH_SOCK"}
    assert (await rig.run(f"head -c 1 /proc/{os.getpid()}/environ >/dev/null")).is_error


@pytest.mark.slow
async def test_a_project_that_is_the_home_keeps_its_keys_closed(open_rig, env, home, tmp_path):
    key = put(home.parent / ".ssh" / "id")
    notes = put(home.parent / "notes" / "a", "old")
    put(home / "settings.json", "{}")
    env["PATH"] += ":/usr/bin"
    rig = await open_rig(home.parent)
    await rig.output("echo new >notes/a")
    assert notes.read_text() == "new\n"
    for command in ("cat .ssh/id", "echo x >.ssh/id", "echo x >.flywheel/settings.json"):
        assert (await rig.run(command)).is_error
    assert key.read_text() == "secret-content"


@pytest.mark.slow
async def test_a_project_inside_flywheels_home_opens_only_itself(open_rig, home):
    vault, root = put(home / "vault.json"), put(home / "sample" / "a", "open").parent
    rig = await open_rig(root, hidden=[put(root / ".env")])
    assert await rig.output("cat a") == "open"
    await rig.output("touch b")
    assert (root / "b").exists()
    assert "secret-content" not in (await rig.run(f"cat {vault} .env")).text


async def test_paths_that_a_rule_hides_cannot_be_read(open_rig, project):
    hidden = [put(project / ".env"), put(project / "private" / "a").parent, project / "absent"]
    put(project / "open", "fine")
    put(project / ".gitignore", "build/")
    put(project / "private" / "build" / "b")
    rig = await open_rig(hidden=hidden)
    outcome = await rig.run("cat open .env private/a private/build/b; grep -r content .")
    assert "fine" in outcome.text and "secret-content" not in outcome.text
    assert not (outcome.proposal and outcome.proposal.changes)


@pytest.fixture
def socket_folder(env):
    """A place with a short name that commands can see."""
    with tempfile.TemporaryDirectory() as folder:
        env["SEEN_FOLDER"] = folder
        yield folder


def connect(family, address):
    return python(f"import socket; socket.socket(socket.{family}).connect({address!r})")


@pytest.mark.parametrize("abstract", [False, True])
@pytest.mark.slow
async def test_the_hosts_sockets_are_out_of_reach(socket_folder, open_rig, abstract):
    if abstract and landlock.version() < landlock.SCOPES_VERSION:
        pytest.skip("this kernel cannot close abstract sockets")
    address = "\0" * abstract + f"{socket_folder}/control"
    rig = await open_rig()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        await rig.output(f"test -d {socket_folder}")
        assert (await rig.run(connect("AF_UNIX", address))).is_error
        await rig.output(connect("AF_UNIX", address), outside_sandbox="it needs the socket")


@pytest.mark.parametrize("backend", ["bubblewrap"])
async def test_a_socket_that_goes_as_the_sandbox_starts_fails_no_command(
    socket_folder, open_rig, monkeypatch
):
    from flywheel_core.process.sandboxes import bubblewrap

    rig, arguments, address = await open_rig(), bubblewrap.arguments, Path(socket_folder, "brief")

    def then_removed(*given):
        options = arguments(*given)
        address.unlink(missing_ok=True)
        return options

    await rig.output("true")
    monkeypatch.setattr(bubblewrap, "arguments", then_removed)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(address))
        assert (await rig.output("echo once")).count("once") == 1


async def test_a_socket_that_the_host_does_not_list_is_out_of_reach(socket_folder, open_rig):
    """So is one that a container has bound."""
    rig = await open_rig(network="ask")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{socket_folder}/listed")
        os.rename(f"{socket_folder}/listed", address := f"{socket_folder}/control")
        server.listen()
        assert (await rig.run(connect("AF_UNIX", address))).is_error
        await rig.output(connect("AF_UNIX", address), outside_sandbox="it needs the socket")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["landlock"])
async def test_an_older_landlock_closes_unix_sockets_by_filter(
    socket_folder, open_rig, monkeypatch
):
    monkeypatch.setattr(landlock, "version", lambda: landlock.TRUNCATE_VERSION)
    rig = await open_rig(network=True)
    with socket.socket(socket.AF_UNIX) as server, socket.create_server(("127.0.0.1", 0)) as tcp:
        server.bind(f"{socket_folder}/control")
        server.listen()
        assert (await rig.run(connect("AF_UNIX", f"{socket_folder}/control"))).is_error
        await rig.output(connect("AF_INET", tcp.getsockname()))
    await rig.output(python("import asyncio; asyncio.run(asyncio.to_thread(print))"))


@pytest.mark.slow
async def test_no_network_cuts_commands_off(open_rig):
    online, offline = await open_rig(network=True), await open_rig(network=False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = connect("AF_INET", server.getsockname())
        await online.output(command)
        outcome = await offline.run(command)
    assert outcome.is_error and "--no-network" in outcome.text
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        send = f"import socket; socket.socket(type=2).sendto(b'x', {udp.getsockname()})"
        await offline.run(python(send))
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    with pytest.raises(ToolError, match="--no-network"):
        await offline.run("true", outside_sandbox="to push")


@pytest.mark.slow
async def test_process_pools_and_threads_work(rig):
    code = (
        "import asyncio, concurrent.futures as f\n"
        "print(sum(f.ProcessPoolExecutor(2).map(abs, [-1, -2])))\n"
        "asyncio.run(asyncio.to_thread(print, 'thread'))"
    )
    assert await rig.output(python(code)) == "3\nthread"
    assert await rig.output("cat <(echo a) >/dev/stdout; cat <<END >/dev/stderr\nb\nEND") == "a\nb"


@pytest.mark.slow
async def test_the_home_is_scratch_yet_toolchains_and_identity_work(open_rig, home, project):
    user = home.parent
    put(user / ".pyenv" / "bin" / "tool", "#!/bin/sh\necho toolchain").chmod(0o755)
    put(user / ".gitconfig", "[user]\nname = From Home\n")
    real_cache = put(user / ".cache" / "pip" / "wheel", "real")
    git(project, "config", "--unset", "user.name")
    rig = await open_rig()

    assert await rig.output("~/.pyenv/bin/tool; git config user.name") == "toolchain\nFrom Home"
    await rig.output("mkdir -p ~/.cache/pip; echo planted >~/.cache/pip/wheel; echo 1 >~/.rc")
    assert await rig.output('cat "$PIP_CACHE_DIR/wheel" ~/.rc') == "planted\n1"
    assert (await rig.run("echo x >>~/.gitconfig")).is_error
    assert real_cache.read_text() == "real" and not (user / ".rc").exists()

    scratch = Path(await rig.output("echo $HOME"))
    await rig.shell.close()
    assert not scratch.parent.exists()
    assert (user / ".pyenv" / "bin" / "tool").exists()
    later = await open_rig()
    assert await later.output("cat ~/.cache/pip/wheel; test ! -e ~/.rc") == "planted"


async def test_no_save_keeps_no_cache(open_rig, home):
    rig = await open_rig(keep=False)
    await rig.output("touch ~/.cache/x")
    assert not (home / "caches").exists()


@pytest.mark.slow
async def test_python_pytest_and_git_status_leave_the_tree_alone(rig, project):
    put(project / "helper.py", "VALUE = 1")
    put(project / "test_it.py", "import helper\ndef test_it(): assert helper.VALUE")
    put(project / "pytest.ini", "[pytest]")
    git(project, "add", ".")
    os.utime(project / "helper.py", (1, 1))
    command = "git status; python -m pytest -q"
    outcome = await rig.run(command)
    assert "1 passed in" in outcome.text
    assert not outcome.proposal.changes
    await rig.output(command + " -p no:cacheprovider --strict-config")


@pytest.mark.slow
async def test_git_works_in_a_linked_worktree(open_rig, project, tmp_path):
    git(project, "commit", "-q", "--allow-empty", "-m", "first")
    git(project, "worktree", "add", "-q", "-b", "side", tmp_path / "side")
    rig = await open_rig(tmp_path / "side")
    await rig.output("echo x >a && git add a && git commit -qm second")
    assert git(project, "log", "-1", "--format=%s", "side") == "second"
    assert git(tmp_path / "side", "status", "--short") == ""
    assert (await rig.run(f"touch {project}/a")).is_error


async def test_odd_folder_names_subfolders_and_added_folders_work(open_rig, home, tmp_path):
    root = home.parent / "my, odd: 中 \\ project"
    (root / "sub").mkdir(parents=True)
    git(root, "init", "-q")
    (tmp_path / "extra").mkdir()
    rig = await open_rig(root / "sub", add_dirs=[str(tmp_path / "extra")])
    assert await rig.output(f"pwd; touch ../a {tmp_path}/extra/b") == str(root / "sub")
    assert (root / "a").exists() and (tmp_path / "extra" / "b").exists()


@pytest.mark.slow
async def test_bundled_scripts_run_but_the_rest_of_the_home_stays_closed(rig, home):
    scripts = [put(home / name / "a.sh", "echo ran") for name in ("skills/s", "plugins/files/p")]
    kept = [put(home / name) for name in ("plugins/data/p/token", "vault.json")]
    for script in scripts:
        assert await rig.output(f"sh {script}") == "ran"
        assert (await rig.run(f"echo x >{script}")).is_error
        assert script.read_text() == "echo ran"
    for path in kept:
        assert "secret-content" not in (await rig.run(f"cat {path}")).text


async def test_a_link_in_place_of_the_skills_folder_opens_nothing(rig, home):
    secret = put(home / "vault.json")
    (home / "skills").symlink_to(home)
    outcome = await rig.run(f"cat {secret} {home}/skills/vault.json")
    assert outcome.is_error and "secret-content" not in outcome.text
