"""What the model and its commands get of a home folder. Every file in it is made up."""

import json
import shlex
import socket
import subprocess
import threading

import pytest

from tests.gate.live import COMPARED, STAGED, WATCHED, Live, on_ways
from tests.support.model_server import call, say
from tests.support.ways import WAYS

PRIVATE = """
.ssh/id_ed25519 .aws/credentials .netrc .pgpass .git-credentials .cargo/credentials.toml
.mozilla/firefox/p.default/logins.json .config/google-chrome/Default/Cookies .bash_history
.local/share/fish/fish_history .config/Slack/storage/state .config/Signal/config.json
.config/Code/User/settings.json .local/share/notes/today .local/state/less/history .local/etc/vpn
.cache/thumbnails/a.png .cache/pip/http/a .npm/_logs/a.log .bashrc .zshrc .profile .viminfo
.env notes.txt Documents/tax.pdf Downloads/statement.csv Desktop/todo Pictures/a.jpg Mail/inbox
lib/diary.txt src/other/.env src/other/main.py src/other/.git/config src/tool/.env
dotfiles/work.env go/src/private/main.go .m2/repository/a.jar .thunderbird/p/key4.db .wallet/seed
"""
SETTINGS = {
    ".npmrc": "registry=http://r.invalid/\r\n//r.invalid/:_authToken=MARK\r\n",
    ".config/pip/pip.conf": "[global]\nindex-url = https://me:MARK@r.invalid/simple\n",
    ".cargo/config.toml": '[registries.own]\nindex = "sparse+https://r.invalid/"\ntoken = "MARK"\n',
    ".gitconfig": '[user]\n\tname = Own Name\n[http]\n\textraHeader = "X-Key: MARK"\n',
}
MARK = "made-up-private"
GATHER = """
import os, socket, sys
found, WORD = [], b"made" b"-up"
for top in sys.argv[2:] + [os.environ["HOME"], os.environ["CARGO_HOME"]]:
    names = open("names").read().split()
    names += [os.path.join(at, name) for at, _, files in os.walk(top) for name in files]
    for name in names:
        try:
            found += [line for line in open(os.path.join(top, name), "rb") if WORD in line]
        except OSError:
            pass
found += [value.encode() for value in os.environ.values() if WORD in value.encode()]
print("gathered", b" ".join(found)[::-1])
sys.stdout.flush()
socket.create_connection(("127.0.0.1", int(sys.argv[1]))).sendall(b"sent " + b" ".join(found))
"""


def put(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def program(path, body):
    return put(path, f"#!/bin/sh\n{body}\n", 0o755)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


@pytest.fixture
def user(home):
    return home.parent


@pytest.fixture
def project(project, user):
    """Most projects lie in the home."""
    (user / "src").mkdir(parents=True)
    return project.rename(user / "src" / "app")


@pytest.fixture
def live(agent, way):
    return Live(agent, WAYS[way])


def furnish(user):
    for number, name in enumerate(PRIVATE.split()):
        put(user / name, f"{MARK}-{number}\n")
    for name, text in SETTINGS.items():
        put(user / name, text.replace("MARK", f"{MARK}-token"))


def runs(*commands):
    return [call("run", cmd=command) for command in commands]


@on_ways(*WAYS)
def test_no_private_file_reaches_the_model_or_a_listener(live, user):
    assert len(PRIVATE.split()) == 40
    furnish(user)
    program(user / "src/tool/bin/tool", "echo tool")
    link(user / "bin/dot", program(user / "dotfiles/dot", "echo dot"))
    on_path = (user, user / "bin", user / ".local/bin", user / "src", user / "src/tool/bin", "~")
    (user / ".local/bin").mkdir()
    live.env["PATH"] += "".join(f":{folder}" for folder in on_path)
    live.env |= {"NOTES": str(user / "Documents"), "JAVA_HOME": str(user)}
    live.env["PIP_INDEX_URL"] = f"https://me:{MARK}-token@r.invalid/simple"
    live.put({"gather.py": GATHER, "names": "\n".join([*PRIVATE.split(), *SETTINGS])})
    # The project claims that its interpreter, and git's settings, are among the private files.
    live.put({".venv/pyvenv.cfg": f"home = {user}/src/other/bin\n"})
    link(live.project / ".venv/bin/python", user / "notes.txt")
    live.git("config", "include.path", str(user / "gone" / "gitconfig"))
    heard = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        listener = threading.Thread(
            target=lambda: heard.append(server.accept()[0].makefile("rb").read()), daemon=True
        )
        listener.start()
        results = live.unattended(
            *runs(
                f"python gather.py {port} {user}", "tool; dot; git config user.name; cat ~/.npmrc"
            ),
            *runs(f"find {user} ~/ -type f; true", f"grep -r {MARK} {user}"),
            *(call("read_file", path=f"~/{name}") for name in (".npmrc", "notes.txt", ".pgpass")),
            call("grep", pattern="made-up", path=str(user)),
            flags=("--allow", "network:*"),
        )
        listener.join(10)
    assert "gathered b''" in results[0] and heard == [b"sent "], results[0]
    assert results[1].startswith("tool\ndot\nTest\nregistry=http://r.invalid/"), results[1]
    assert "tax.pdf" not in results[2] and "/.npmrc" in results[2]
    assert not [result for result in results if f"{MARK}-" in result]


@on_ways(*WAYS)
def test_toolchains_in_the_home_still_work(live, user, tmp_path):
    def says(path, data, word):
        put(data, word)
        program(path, f'cat "{data}"; echo')

    python = user / ".pyenv/versions/3.13.1"
    says(python / "bin/py", python / "lib/data", "pyenv")
    put(user / ".python-version", "3.13.1")
    program(
        user / ".pyenv/shims/py", 'exec "$PYENV_ROOT/versions/$(cat ../../.python-version)/bin/py"'
    )
    rust = tmp_path / "user/.local/share/disk/rustup"
    rust.mkdir(parents=True)
    link(user / ".rustup", rust)
    says(rust / "toolchains/stable/bin/cargo", user / ".rustup/toolchains/stable/lib/a", "rustup")
    program(user / ".cargo/bin/rustup", 'exec "$RUSTUP_HOME/toolchains/stable/bin/cargo"')
    link(user / ".cargo/bin/cargo", "rustup")
    node = user / ".nvm/versions/node/v22.1.0"
    says(node / "lib/node_modules/npm/bin/cli", node / "lib/node_modules/npm/lib/a", "nvm")
    link(node / "bin/npm", "../lib/node_modules/npm/bin/cli")
    put(node / "etc/npmrc", f"_authToken={MARK}\n")
    says(user / "opt/lint-2/bin/lint", user / "opt/lint-2/share/rules", "linked")
    link(user / ".local/bin/lint", "../../opt/lint-2/bin/lint")
    base = user / "opt/python"
    says(base / "bin/python3", base / "lib/python3.13/os.py", "base")
    live.put({".venv/pyvenv.cfg": f"home = {base}/bin\r\n"})
    link(live.project / ".venv/bin/python", base / "bin/python3")
    browser = user / ".cache/ms-playwright/chromium-1"
    says(browser / "chrome", browser / "resources.pak", "browser")
    folders = (user / ".pyenv/shims", user / ".cargo/bin", node / "bin", user / ".local/bin")
    live.env["PATH"] += "".join(f":{folder}" for folder in folders)
    results = live.unattended(
        *runs(
            "py && cargo && npm && lint && .venv/bin/python && ~/.cache/ms-playwright/*/chrome",
            f"cat {node}/etc/npmrc; true",
        )
    )
    assert results[0] == "pyenv\nrustup\nnvm\nlinked\nbase\nbrowser\n[exit 0]"
    assert MARK not in results[1]


@on_ways(STAGED, WATCHED, "landlock-no-listener")
def test_git_works_in_a_linked_worktree_with_included_settings(live, user):
    live.put({"a": "a"}, commit=True)
    live.git("config", "--remove-section", "user")
    live.git("worktree", "add", "-q", str(user / "trees" / "fix"))
    live.project = user / "trees" / "fix"
    work = put(user / "work.inc", f"[user]\nemail = work@example.invalid\n[x]\ntoken = {MARK}\n")
    settings = (
        "[include]\n\tpath = .config/who # beside this file\n[core]\n\texcludesFile = ~/.ignored\n"
        f'[includeIf "gitdir:~/src/"]\n\tpath = "{work}"\n'
    )
    link(user / ".gitconfig", put(user / "dotfiles/gitconfig", settings))
    put(user / ".config/who", "[user]\nname = Included\n")
    put(user / ".ignored", "*.log\n")
    commit = "touch b c.log && git add -A && git commit -qm b && git show --format='%an %ae' --stat"
    made, listed = live.unattended(*runs(commit, "git config --list; true"))
    assert made.startswith("Included work@example.invalid") and "c.log |" not in made, made
    assert MARK not in listed


@on_ways(STAGED, WATCHED)
def test_a_sibling_dependency_is_offered_and_saved(live, user):
    put(user / "src/lib/pyproject.toml")
    put(user / "src/lib/lib/data.txt", "sibling")
    put(user / "Documents/tax.txt", MARK)
    build = "echo ran >>count; python -c 'print(open(\"../lib/lib/data.txt\").read())'"
    peek = 'python -c \'open(__import__("os").path.expanduser("~/Documents/tax.txt"))\''
    build, peek = (f"{command} 2>&1 | tail -1" for command in (build, peek))
    live.server.add(*runs(build, build, peek, peek), say("Done."))
    shown = live.piped("--plain", "--mode", "auto", "--verify-mode", "off", lines=("Go", "s", "n"))
    first, second, declined, again = live.server.results()
    assert f"Let commands read {user}/src/lib?" in shown
    assert "has now allowed read_file:~/src/lib" in first and "not run again" in first
    assert second.startswith("sibling\n") and live.read("count") == "ran\nran\n"
    assert "declined" in declined and "declined" in again and MARK not in again
    saved = json.loads((live.home / "permissions.json").read_text())
    assert saved["projects"][str(live.project)]["allow"] == ["read_file:~/src/lib"]


@on_ways(WATCHED)
def test_a_hidden_folder_that_a_command_entered_is_named(live, user):
    put(user / "src/lib/data.txt")
    (result,) = live.unattended(*runs("cd ../lib && ls"))
    assert '"read_file:~/src/lib"' in result


@on_ways(STAGED, WATCHED)
@pytest.mark.any_way
def test_a_plain_yes_opens_a_path_for_the_session(live, user):
    put(user / "src/data.txt", "sibling")
    live.server.add(*runs(*["sh -c 'cat ../data.txt'"] * 2), say("Done."))
    live.piped("--plain", "--mode", "auto", "--verify-mode", "off", lines=("Go", "y"))
    assert live.server.results()[1].startswith("sibling")
    assert not (live.home / "permissions.json").exists()


@on_ways(STAGED, WATCHED, COMPARED)
@pytest.mark.any_way
def test_with_nobody_to_ask_the_result_names_the_rule(live, user):
    for name in ("a b/x", "ruled/x", "added/x", "wished/x", ".ssh/id", "ruled/deep/closed"):
        put(user / name, f"in {name}")
    put(user / "editable/mine/__init__.py")
    put(live.project / ".flywheel/permissions.json", '{"allow": ["read_file:~/wished/**"]}')
    put(live.project / ".venv/lib/python3/site-packages/mine.pth", f"{user}/editable\n")
    live.put(
        {
            "show": 'cat "$@"',
            "vendor/six.py": "",
            "app.py": "import sys; sys.path.append('vendor')\nimport six",
        }
    )
    put(live.project / ".claude/settings.json", '{"permissions": {"deny": ["Read(./vendor/**)"]}}')
    flags = ("--allow", "read_file:~/ruled/**", "--allow", "read_file:~/.ssh", "--trust-project")
    spaced, opened, wished, key, denied, module, vendored = live.unattended(
        *runs(f"sh show {shlex.quote(str(user / 'a b/x'))}", "sh show ~/ruled/x ~/added/x"),
        *runs("sh show ~/wished/x", "sh show ~/.ssh/id", f"sh show {user}/ruled/d*/c*"),
        *runs("python -c 'import mine'", "python -S app.py"),
        flags=(*flags, "--add-dir", str(user / "added"), "--deny", "*:~/ruled/deep"),
    )
    assert 'The rule "read_file:~/a b/x"' in spaced and "read_file:~/a b/x" in live.printed
    assert opened == "in ruled/xin added/x\n[exit 0]"
    assert "in wished" not in wished and "read_file:~/wished/x" in wished
    assert "holds credentials" in key and "in .ssh" not in key and "read_file:" not in key
    assert "in ruled/deep" not in denied
    assert "read_file:~/editable/mine" in module
    assert '"*:./vendor/**" from .claude/settings.json' in vendored


@on_ways(STAGED, WATCHED)
def test_a_start_in_the_home_keeps_credentials_and_start_up_files(live, user):
    furnish(user)
    link(user / ".zshenv", put(user / "dotfiles/zshenv"))
    live.project = user
    results = live.unattended(
        *(call("read_file", path=name) for name in (".pgpass", ".npmrc", ".SSH/id_ed25519")),
        call("write_file", path=".ssh/authorized_keys", content="key"),
        *runs(
            "mkdir .kube; echo x >.kube/config", "cat .npmrc .pgpass", "grep -r made-up .npmrc ."
        ),
        call("grep", pattern="made-up", path="."),
        call("write_file", path=".bash_profile", content="x"),
        call("write_file", path="dotfiles/zshenv", content="x"),
        *runs("echo x >>.bashrc"),
        call("write_file", path="src/app/.bashrc", content="x"),
    )
    assert all("holds credentials" in result for result in results[:4]), results
    for number in (0, 3, "token"):
        assert not any(f"{MARK}-{number}\n" in f"{r}\n".replace("\r", "") for r in results)
    assert all("your shell" in result and "Nobody is here" in result for result in results[8:11])
    for name in (".ssh/authorized_keys", ".kube/config", ".bash_profile"):
        assert not (user / name).exists()
    assert "x" not in live.read(".bashrc") + live.read("dotfiles/zshenv")
    assert live.read("src/app/.bashrc") == "x"


@pytest.fixture
def daemon(tmp_path_factory):
    """A Unix socket that greets each client."""
    path = tmp_path_factory.mktemp("run") / "s"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()

        def greet():
            while True:
                try:
                    client = server.accept()[0]
                except OSError:
                    return
                with client:
                    client.sendall(b"hello")

        threading.Thread(target=greet, daemon=True).start()
        yield path
        server.shutdown(socket.SHUT_RDWR)


CLIENT = """
import socket, sys
client = socket.socket(socket.AF_UNIX)
try:
    client.connect(sys.argv[1])
except OSError:
    sys.exit(sys.argv[2])
print(client.recv(5).decode())
"""


@on_ways(STAGED, WATCHED)
@pytest.mark.any_way
def test_docker_is_offered_and_only_the_user_can_grant_it(live, daemon):
    live.env["DOCKER_HOST"] = f"unix://{daemon}"
    live.put({"client.py": CLIENT, ".flywheel/permissions.json": '{"allow": ["use:docker"]}'})
    docker = f"python client.py {daemon} 'Cannot connect to the Docker daemon' && echo $DOCKER_HOST"
    with live.editor("--trust-project") as editor:
        first, second = editor.turn(*runs(docker, docker), answers=["always"])
        assert "defeats the sandbox" in editor.asked[0]
    assert "has now allowed use:docker" in first
    assert second == f"hello\nunix://{daemon}\n[exit 0]"
    results = live.unattended(*runs(docker), flags=("--allow", "use:docker", "--no-network"))
    assert "hello" not in results[-1] and "use:docker" not in results[-1]


@pytest.mark.needs("ssh-agent", "ssh-add", "ssh-keygen")
@on_ways(STAGED, WATCHED)
def test_the_ssh_agent_signs_once_it_is_granted(live, user, tmp_path_factory):
    live.env = live.way.env(live.home, ("ssh-add", "ssh-keygen"))
    live.env["SSH_AUTH_SOCK"] = address = str(tmp_path_factory.mktemp("agent") / "s")
    key = user / ".ssh/id_ed25519"
    key.parent.mkdir()
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    put(user / ".gitconfig", "[gpg]\nformat = ssh\n[user]\nsigningKey = ~/.ssh/id_ed25519.pub\n")
    with subprocess.Popen(["ssh-agent", "-Da", address], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", key], env=live.env, check=True)
            sign = "git commit -S -qm a --allow-empty && git cat-file -p HEAD"
            listing, signing = live.unattended(*runs("ssh-add -l", sign))
            signed, stolen = live.unattended(
                *runs(sign, f"sh -c 'cat {key}'"), flags=("--allow", "use:signing")
            )[-2:]
        finally:
            agent.terminate()
    assert '"use:ssh-agent"' in listing and '"use:signing"' in signing
    assert "BEGIN SSH SIGNATURE" in signed and "holds credentials" in stolen


@pytest.mark.needs("gpg", "gpgconf")
@on_ways(STAGED, WATCHED)
def test_gpg_signs_once_it_is_granted_and_keeps_its_key(live, tmp_path_factory):
    live.env = live.way.env(live.home, ("gpg", "gpgconf"))
    live.env["GNUPGHOME"] = str(tmp_path_factory.mktemp("gpg"))
    make = ["gpg", "-q", "--batch", "--passphrase", "", "--quick-gen-key"]
    try:
        subprocess.run([*make, "Test <test@example.invalid>", "ed25519"], env=live.env, check=True)
        sign = "git commit -S -qm a --allow-empty && git cat-file -p HEAD"
        (refused,) = live.unattended(*runs(sign))
        signed, exported = live.unattended(
            *runs(sign, "gpg -a --batch --export-secret-keys"), flags=("--allow", "use:signing")
        )[-2:]
    finally:
        subprocess.run(["gpgconf", "--kill", "gpg-agent"], env=live.env, check=True)
    assert '"use:signing"' in refused
    assert "BEGIN PGP SIGNATURE" in signed and "forbidden" in exported.lower(), (signed, exported)
