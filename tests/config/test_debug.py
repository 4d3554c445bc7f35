import logging
import stat

import pytest

from flywheel_core.config.debug import start_debug_log

log = logging.getLogger("flywheel.providers")


@pytest.fixture(autouse=True)
def restore_logger():
    logger = logging.getLogger("flywheel")
    before = logger.handlers, logger.propagate, logger.level
    yield
    logger.handlers, logger.propagate = before[:2]
    logger.setLevel(before[2])


def mask(text):
    return text.replace("sk-secret", "[key]")


@pytest.mark.parametrize("switch", ["FLYWHEEL_DEBUG", "CLAUDE_DEBUG"])
def test_the_log_is_private_masked_and_off_the_screen(home, capfd, switch):
    path = start_debug_log(home, {switch: "1"}, mask)
    log.debug("sent %s \x1b[2J", "sk-secret")
    log.error("failed", exc_info=ValueError("sk-secret"))
    log.error("a wrong format: %d", "sk-secret")
    text = path.read_text()
    assert "sent [key] \\x1b[2J" in text and "ValueError: [key]" in text
    assert "sk-secret" not in text
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert capfd.readouterr() == ("", "")


def test_without_the_switch_nothing_is_written_anywhere(home, capfd):
    assert start_debug_log(home, {"FLYWHEEL_DEBUG": "0"}, mask) is None
    log.error("failed")
    assert not home.exists()
    assert capfd.readouterr() == ("", "")
