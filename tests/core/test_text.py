import pytest

from gateway.core.text import PROSE, visible


@pytest.mark.parametrize("character", "\u3164\u115f\u2800\uffa0\ufe0f\u00a0\u202e\x1b\U000e0100")
def test_a_character_that_draws_nothing_is_spelt_out(character):
    shown = visible(f"rm{character}x")
    assert shown.isascii() and shown.isprintable() and f"{ord(character):02x}" in shown


def test_prose_keeps_its_spaces_and_emoji():
    text = "Büro\u00a0: 警告\u3000\u26a0\ufe0f\n"
    assert visible(text, keep=PROSE) == text
