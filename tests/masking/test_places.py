"""Secrets that only their place gives away: on a command line, or in a Kubernetes Secret."""

import base64
import json
import random

import pytest
import yaml

from flywheel_core.secrets.masking import TOKEN, Masker
from tests.masking.test_files import STRONG, WEAK, coloured, taught

COMMANDS = [
    "curl -u deploy:%s https://a.test/x",
    "+ /usr/bin/curl 'https://a.test/?a&b' -H 'A: b; c' \\\n  -fsSLu 'me@a.test:%s' | jq .",
    'curl --proxy-user=me:"%s" a.test',
    '["curl", "--user", "me:%s"]',
    "root  71  0.0 mysql -h db -uroot -p%s shop",
    "mysqldump --user=app -p'%s' shop > dump.sql",
    'test: ["CMD", "mariadb-admin", "ping", "-u", "app", "-p%s"]',
    "mongosh --username app --password %s --quiet",
    "tool --user app --db-password=%s\r\n",
    "tool login --token '%s'; ls",
    "redis-cli -h cache -a %s ping",
    "docker login -u me -p %s registry.test",
    "sshpass -p %s ssh -p 2222 host",
]
ORDINARY = """\
curl -u "$USER:$PASSWORD" a.test; curl -u user:password a.test; curl -u me:<token> a.test
curl a.test | sort -u a:bcdef && docker run -u 1000:1000 curlimages/curl
mysql -u root -p shop; mysql -uroot -p"$ROOT"; mysql -uroot -p${ROOT}; mysql -uroot -proot
docker run --name mysql -p3306:3306 mysql; find /var/lib/mysql -user me -print; cc mysql -pthread
Give the --password option, or --password PASSWORD, --password <value> or --password-stdin.
  -p, --password string   the password
tool --token $(cat token) --password --verbose --secret id=npm,src=.npmrc --key server.pem
add_argument("--password", help="The password"), option("--token", "-t", "--api-key", type=str)
data:
  colour: Ymx1ZQ==
apiVersion: v1
data:
  level: info
  commit: 9f8e7d6c5b4a39281706f5e4d3c2b1a09f8e7d6c
kind: ConfigMap
---
kind: Secret
data:
  chart: {{ .Values.chart | b64enc }}
  later: ${LATER}
type: Opaque
---
kind: ConfigMap
data:
  colour: Ymx1ZQ==
"""


def streamed(text, sizes=()):
    chance, stream, out, at = random.Random(text), Masker({}).stream(), "", 0
    sizes = sizes or (1, 2, 7, len(text) // 8)
    while at < len(text):
        size = chance.choice(sizes)
        out, at = out + stream.feed(text[at : at + size]), at + size
    return out + stream.flush()


def assert_hides(text, *values):
    masker = Masker({})
    masked, expected = masker.mask(text), text
    for value in values:
        expected = expected.replace(value, "#")
    assert TOKEN.sub("#", masked) == expected
    assert masked == masker.mask(masked) == streamed(text)
    assert masker.restore(masked, text) == text


@pytest.mark.parametrize("form", COMMANDS)
def test_a_password_on_a_command_line(form):
    for value in (STRONG, WEAK, "hunter2"):
        assert_hides(form % value, value)


def test_other_options_and_other_data_stay():
    assert Masker({}).mask(ORDINARY) == streamed(ORDINARY) == ORDINARY


def encoded(data):
    return base64.b64encode(data).decode()


DATA = {
    "a.crt": encoded(random.Random(1).randbytes(3000)),
    "b": encoded(WEAK.encode()),
    "c": encoded(STRONG.encode()),
}
TEXTS = {"hook": "https://hooks.test/T01/B02", "phrase": "open sesame"}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shop"}}
SECRET |= {"data": DATA, "stringData": TEXTS, "type": "Opaque"}
LISTED = {"apiVersion": "v1", "kind": "List", "items": [SECRET, json.loads(json.dumps(SECRET))]}
MANIFESTS = {
    "written": yaml.dump(SECRET, sort_keys=False),
    "kubectl": yaml.dump(LISTED),
    "crlf": yaml.dump(SECRET).replace("\n", " # note\r\n"),
    "flow": yaml.dump(SECRET, sort_keys=False, default_flow_style=None, width=9999),
    "json": json.dumps(LISTED, indent=4, sort_keys=True),
    "one line": json.dumps(SECRET, sort_keys=True),
    "annotation": json.dumps({"last-applied": json.dumps(SECRET)}, indent=2),
}


@pytest.mark.parametrize("form", MANIFESTS)
def test_each_value_of_a_kubernetes_secret(form):
    lines = MANIFESTS[form].splitlines(keepends=True)
    for prefix in ("", "+", "-", "    12\t", "k8s/app.yaml-3-"):
        assert_hides("".join(prefix + line for line in lines), *DATA.values(), *TEXTS.values())
    assert DATA["b"] not in streamed(coloured(MANIFESTS[form], "data"))


def test_a_value_of_many_lines_or_of_any_length():
    assert_hides("stringData:\n  a: |\n    one: 1\n\n    # two\nb: c\n", "one: 1", "# two")
    text = yaml.dump(SECRET | {"data": {"a": DATA["a.crt"] * 50, "b": DATA["b"]}})
    assert len(TOKEN.sub("", streamed(text, [9000]))) < 150


def test_a_secret_in_the_project_is_known_without_its_heading(tmp_path):
    masker = taught(tmp_path, {"k8s/app.yaml": MANIFESTS["written"]})
    assert TOKEN.sub("#", masker.mask(f"c: {DATA['c']} is {STRONG}")) == "c: # is #"
