"""The parts of the macOS and Windows sandboxes that are pure. Neither is run here."""

from pathlib import Path

import pytest

from flywheel_core.process import low_integrity, seatbelt
from flywheel_core.process.policy import Policy

PROJECT = Path('/Users/u/a "quoted") project')
CACHE = Path("/Users/u/.flywheel/caches/1/cache")


def policy(**fields):
    return Policy(PROJECT, Path("/private/tmp/s"), project=(PROJECT,), **fields)


def rules(arguments):
    """The profile's rules that name paths, as (what, paths)."""
    paths = dict(each.removeprefix("-D").split("=", 1) for each in arguments[2:])
    return [
        (" ".join(line.split()[:2]), [path for name, path in paths.items() if f'"{name}"' in line])
        for line in arguments[1].splitlines()
        if "(param" in line
    ]


def test_seatbelt_closes_secrets_after_it_opens_the_project_and_then_reopens_the_cache():
    arguments = seatbelt.arguments(
        policy(
            writable=(CACHE, PROJECT),
            secrets=(Path("/Users/u/.flywheel"),),
            hidden=(PROJECT / "config" / ".env",),
        )
    )
    opened, closed, reopened, pinned = rules(arguments)
    assert opened == ("(allow file-read-data", ["/private/tmp/s", str(CACHE), str(PROJECT)])
    assert closed == ("(deny file-read-data", ["/Users/u/.flywheel", f"{PROJECT}/config/.env"])
    assert reopened == ("(allow file-read-data", [str(CACHE)])
    assert pinned[0] == "(deny file-write-unlink" and f"{PROJECT}/config" in pinned[1]
    assert "quoted" not in arguments[1]
    assert arguments[1].count("(") == arguments[1].count(")")


def test_seatbelt_writes_no_rule_that_matches_everything():
    profile = seatbelt.arguments(policy(network=False))[1]
    assert "(deny default)" in profile and "(remote ip" not in profile
    assert all("(param" in line for line in profile.splitlines() if "file-write*" in line)
    assert "(remote ip" in seatbelt.arguments(policy())[1]


def test_windows_labels_the_project_only_for_one_run():
    low, lent = low_integrity.labelled(policy(writable=(CACHE, PROJECT)))
    assert (low, lent) == (f"/private/tmp/s|{CACHE}", str(PROJECT))


def test_windows_hands_a_command_to_cmd_as_typed():
    argv = [r"C:\my windows\cmd.exe", "/d", "/s", "/c", r'echo "a b" & dir C:\x']
    expected = r'"C:\my windows\cmd.exe" /d /s /c "echo "a b" & dir C:\x"'
    assert low_integrity.command_line(argv) == expected


def test_windows_refuses_to_promise_no_network():
    with pytest.raises(OSError, match="network"):
        low_integrity.LowIntegrity().spawn(["cmd"], {}, policy(network=False))
