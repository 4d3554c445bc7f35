"""The manual's links and lists are held to the code."""

import re

from flywheel_core.model.entries import Payload
from flywheel_core.slash.registry import COMMANDS
from tests.support.programs import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_every_slash_command_is_listed():
    listed = set(re.findall(r"`/([a-z]+)`", (CHECKOUT / "docs/cli.md").read_text()))
    assert listed == set(COMMANDS)


def test_every_kind_of_entry_is_specified():
    specification = (CHECKOUT / "docs/ledger.md").read_text()
    for kind in Payload.__args__:
        assert f"`{kind.__struct_config__.tag}`" in specification
