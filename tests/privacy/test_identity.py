import pytest

from notify.privacy.identity import contains_whole_term


@pytest.mark.parametrize(
    ("text", "is_match"),
    [
        ("(Ann Lee)", True),
        ("ANN LEE", True),
        ("宛先はAnn Leeです", True),
        ("Joann Lee", False),
        ("Ann Leek", False),
        ("Ann Leeя", False),
        ("Ann Lee_2", False),
    ],
)
def test_only_letters_of_scripts_with_spaces_continue_a_term(text, is_match):
    assert contains_whole_term(["Ann Lee"], text) is is_match
