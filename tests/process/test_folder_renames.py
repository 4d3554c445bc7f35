"""On the overlay, a folder of the project can be renamed."""

import errno

import pytest

from flywheel_core.changes.checkouts.upper import OverlayMount
from tests.process.box import Box
from tests.support.programs import missing

LISTING = "find . -mindepth 1 -printf '%P %y %m %T@ %l\\n' | sort; cat */a/f"


@pytest.fixture
def box(tmp_path):
    box = Box("bubblewrap", tmp_path)
    box.plain("""
        mkdir -p src/a/empty src/closed other ../upper ../spare
        echo text > src/a/f; echo > src/closed/g; echo > other/h; ln -s ../other src/link
        chmod 750 src/a; chmod 555 src/closed; touch -d 2001-01-01 src/a src/a/f src/closed src
    """)
    box.change(
        writable=(), layers=(OverlayMount(box.root, tmp_path / "upper", tmp_path / "spare"),)
    )
    if box.run("true")[0]:
        missing("bubblewrap has no overlays")
    return box


def test_a_renamed_folder_keeps_its_modes_times_and_links(box):
    before = box.output(LISTING)
    box.python("os.rename('src', 'tmp'); os.rename('tmp', 'zip'); os.mkdir('n'); os.rmdir('n')")
    assert box.output(LISTING) == before.replace("src", "zip")
    assert box.notes.writes == ["rename src tmp", "rename tmp zip"]
    assert (box.root / "src/a/f").exists() and not (box.root / "zip").exists()


def test_a_folder_that_the_command_changed_is_renamed_too(box):
    box.change(observer=None)
    script = "os.unlink('src/a/f'); open('src/a/new', 'w'); os.rename('src/a', 'other/a')"
    assert box.python(f"{script}; print(sorted(os.listdir('other/a')))") == "['empty', 'new']"


def test_folders_can_be_exchanged(box):
    box.python("assert libc.renameat2(-100, b'src', -100, b'other', 2) == 0")
    assert box.output("ls src other/a").split() == ["other/a:", "empty", "f", "src:", "h"]


def test_a_rename_that_fails_changes_nothing(box):
    box.notes.answer = lambda write: errno.EACCES
    script = (
        "for to in ('other', 'src/a/x', 'other/h', 'no/x', 'lib'): attempt(os.rename, 'src', to)"
    )
    assert box.python(script).split() == ["ENOTEMPTY", "EINVAL", "ENOTDIR", "ENOENT", "EACCES"]
    assert not list((box.top / "upper").iterdir())


def test_a_hidden_file_is_not_carried_out_from_under_its_cover(box):
    box.change(hidden=(box.root / "src/a/f",))
    assert box.python("attempt(os.rename, 'src', 'lib')") == "EACCES"
    assert "text" not in box.run("mv src lib; cat src/a/f lib/a/f")[1]
