"""An option that takes one value may be given only once."""

import pytest


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("fit t.csv -t a --target=b -o m.ibl", "--target"),
        ("predict m.ibl q.csv --interval 0.5 --interval 0.9", "--interval"),
        ("crossval t.csv -t y -k 1 -k3", "--k"),
        ("cbr reuse m.ibl q.csv --view a --view b", "--view"),
        ("plot weights m.ibl -o a.png -o b.png", "--output"),
    ],
)
def test_repeated_option_is_usage_error(ibl, command, option):
    assert f"{option} is given 2 times" in ibl(command, exit_code=2).stderr


def test_flags_and_list_options_may_repeat(ibl, write_csv):
    ibl("inspect", write_csv("t.csv", "a,b,c 1,2,3 4,5,6"), "-q -q --ignore a --ignore b")
