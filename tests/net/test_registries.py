"""Real installers against registries on loopback, with default settings and nobody to ask."""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from flywheel_core.net.hosts import Destination
from flywheel_core.net.registry import Registry
from flywheel_core.process.registries import reported
from tests.gate.live import Live
from tests.support.certificates import make_certificate, serving
from tests.support.command import clean_env
from tests.support.model_server import call
from tests.support.packages import make_tarball, make_wheel, write
from tests.support.programs import need
from tests.support.proxies import users_proxy
from tests.support.ways import WAYS
from tests.support.web_server import Page, web_server

pytestmark = pytest.mark.slow

TOOLS = ("uv", "node", "npm", "pnpm", "cargo", "rustc", "go")
INSTALLS = {
    "pip install --target by-pip dep": "by-pip/dep.py",
    "uv pip install --python python --target by-uv dep": "by-uv/dep.py",
    "cd npm && npm install dep": "npm/node_modules/dep/index.js",
    "cd pnpm && pnpm add dep": "pnpm/node_modules/dep/index.js",
    "cd crate && cargo vendor --respect-source-config": "crate/vendor/dep/src/lib.rs",
    "cd module && go mod tidy && go mod vendor": "module/vendor/example.test/dep/dep.go",
}
PROJECT = {
    "npm/package.json": "{}",
    "pnpm/package.json": "{}",
    "crate/Cargo.toml": '[package]\nname = "a"\nversion = "1.0.0"\n[dependencies]\ndep = "1"\n',
    "crate/src/lib.rs": "",
    "module/go.mod": "module a\ngo 1.21\nrequire example.test/dep v1.0.0\n",
    "module/a.go": 'package a\nimport _ "example.test/dep"\n',
}


def environment(way, home):
    env = way.env(home, TOOLS)
    rustup = Path(os.environ.get("RUSTUP_HOME", Path.home() / ".rustup"))
    goroot = subprocess.check_output([need("go"), "env", "GOROOT"], text=True).strip()
    return env | {"GOROOT": goroot} | ({"RUSTUP_HOME": str(rustup)} if rustup.is_dir() else {})


def page(body, kind="application/json", status=200, **headers):
    body = body if isinstance(body, str | bytes) else json.dumps(body)
    return Page(body, kind, status, {"content-length": str(len(body)), **headers})


def crate():
    files = {"Cargo.toml": b'[package]\nname = "dep"\nversion = "1.0.0"\n', "src/lib.rs": b""}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"dep-1.0.0/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def go_module():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("example.test/dep@v1.0.0/dep.go", "package dep\n")
    return packed.getvalue()


def stock(index, hosts, folder):
    """Each kind of registry keeps its files on a host of its own."""
    make_wheel(folder, "dep", {"dep.py": ""})
    make_tarball(folder, "dep", {"index.js": ""})
    wheel, packed = "dep-1.0-py3-none-any.whl", crate()
    tarball = (folder / "dep.tgz").read_bytes()
    py, js, rs, go = hosts
    py.pages[f"/{wheel}"] = page((folder / wheel).read_bytes(), "application/zip")
    js.pages["/dep.tgz"] = page(tarball, "application/gzip")
    rs.pages["/dep/1.0.0/download"] = page(packed, "application/gzip")
    go.pages["/dep.zip"] = page(go_module(), "application/zip")
    dist = {"tarball": f"{js.url}/dep.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
    version = {"name": "dep", "version": "1.0.0", "dist": dist}
    listed = {"name": "dep", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    listed["time"] = {"1.0.0": "2020-01-01T00:00:00.000Z"}
    sums = {"cksum": hashlib.sha256(packed).hexdigest(), "features": {}, "yanked": False}
    links = page(f'<a href="{py.url}/{wheel}">{wheel}</a>', "text/html")
    moved = page("", status=302, location=f"{go.url}/dep.zip")
    index.pages |= {
        **dict.fromkeys(("/simple/dep/", "/simple/pip/"), links),
        **dict.fromkeys(("/npm/dep", "/npm/semver"), page(listed)),
        "/cargo/config.json": page({"dl": rs.url}),
        "/cargo/3/d/dep": page({"name": "dep", "vers": "1.0.0", "deps": [], **sums}),
        "/go/example.test/dep/@v/v1.0.0.mod": page("module example.test/dep\n"),
        "/go/example.test/dep/@v/v1.0.0.info": page({"Version": "v1.0.0"}),
        "/go/example.test/dep/@v/v1.0.0.zip": moved,
        "/go/rsc.io/quote/@v/v1.5.2.zip": moved,
    }


def settings(url, certificate):
    mirror = f'[source.mirror]\nregistry = "sparse+{url}/cargo/"\n'
    return {
        ".config/pip/pip.conf": f"[global]\nindex-url = {url}/simple\n",
        ".config/uv/uv.toml": f'[[index]]\nurl = "{url}/simple"\ndefault = true\n',
        ".npmrc": f"registry={url}/npm/\ncafile={certificate}\nfetch-retries=0\n",
        ".cargo/config.toml": f'[source.crates-io]\nreplace-with = "mirror"\n{mirror}',
        ".config/go/env": f"GOPROXY={url}/go\nGOSUMDB=off\n",
    }


@pytest.mark.parametrize(
    ("way", "named"),
    [
        ("staged", True),
        ("old-bubblewrap", False),
        ("landlock", True),
        pytest.param("landlock", False, marks=pytest.mark.repeat),
    ],
)
def test_installs_work_unasked(agent, tmp_path_factory, way, named):
    """If `named`, over TLS, behind the user's own proxy and with their own authority."""
    live, folder = Live(agent, WAYS[way]), tmp_path_factory.mktemp("registry")
    names = [f"{name}.test" for name in ("index", "py", "js", "rs", "go")]
    certificate = make_certificate(folder, *names)
    tls = serving(certificate) if named else None
    with (
        users_proxy() as theirs, web_server(tls) as index, web_server(tls) as py,
        web_server(tls) as js, web_server(tls) as rs, web_server(tls) as go,
    ):  # fmt: skip
        for name, server in zip(names, (index, py, js, rs, go), strict=True):
            server.url = f"https://{name}" if named else server.url
            theirs.hosts[name] = server.server_port
        stock(index, (py, js, rs, go), folder)
        write(live.home.parent, settings(index.url, certificate))
        trust = ("SSL_CERT_FILE", "PIP_CERT", "CARGO_HTTP_CAINFO")
        live.env = environment(live.way, live.home) | dict.fromkeys(trust, str(certificate))
        live.env["ALL_PROXY"] = f"http://{theirs.address}"
        live.put(PROJECT)
        steps = (call("run", cmd=each) for each in INSTALLS)
        results = live.unattended(*steps, flags=("--verify-mode", "off"))
    for result, path in zip(results, INSTALLS.values(), strict=True):
        assert "[exit 0]" in result and (live.project / path).exists(), result
    assert not live.refusals()
    assert all(each.split()[1].endswith(".test:443") for each in theirs.heard)


def test_neither_a_projects_registry_nor_publishing_is_unasked(agent):
    live = Live(agent, WAYS["staged"])
    live.env = live.way.env(live.home, ("node", "npm"))
    with web_server() as own, web_server() as projects:
        write(live.home.parent, {".npmrc": f"registry={own.url}/\n"})
        token = f"{own.url.removeprefix('http:')}/:_authToken=the-projects-own"
        live.put({".npmrc": f"registry={projects.url}/\nfetch-retries=0\n{token}\n"})
        live.put({"package.json": '{"name": "a", "version": "1.0.0"}'})
        commands = ("npm install dep", f"npm publish --registry {own.url}/")
        results = live.unattended(*(call("run", cmd=each) for each in commands))
    for result, server in zip(results, (projects, own), strict=True):
        assert f"--allow network:localhost:{server.server_port}" in result
    assert not projects.asked and {each.path for each in own.asked} <= {"/semver"}


async def test_each_tool_reports_its_usual_registry(home, project):
    found = await reported(environment(WAYS["landlock"], home), [project])
    kinds = {(each.tool, each.kind) for each in found if each.url.startswith("https://")}
    assert kinds == {
        ("pip", "simple"), ("uv", "simple"), ("npm", "npm"), ("pnpm", "npm"), ("cargo", "cargo"),
        ("go", "go"), ("go", "sums"),
    }  # fmt: skip


async def test_nothing_of_the_project_is_run_or_read_to_find_registries(home, project, tmp_path):
    plant = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    write(project, {"sitecustomize.py": plant, "pip.conf": "[global]\nindex-url=http://a.test/\n"})
    write(project, {"bin/npm": f"#!{sys.executable}\n{plant}"})
    (project / "bin/npm").chmod(0o755)
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "editable.pth").write_text(f"{project}\n")
    (packages / "pip").symlink_to(Path(pytest.__file__).parents[1] / "pip")
    env = clean_env(home, PYTHONPATH=str(project), PIP_CONFIG_FILE=str(project / "pip.conf"))
    env |= {"PATH": f"{project}/bin:{venv}/bin", "PIP_EXTRA_INDEX_URL": "http://b.test/simple"}
    hosts = {each.at.host for each in await reported(env, [project])}
    assert "b.test" in hosts and "a.test" not in hosts and not (tmp_path / "ran").exists()


def test_a_public_registry_cannot_name_a_nearby_host():
    registry = Registry("pip", "simple", "", Destination("index.example.com", 443))
    assert registry.may_name(Destination("files.example.com", 443))
    for host in ("localhost", "10.0.0.1", "169.254.169.254", "printer.local", "db"):
        assert not registry.may_name(Destination(host, 443))
