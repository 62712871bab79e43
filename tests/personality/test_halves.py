"""The two indicators that learnt from different users."""

import pytest

from pame.dialogue import TYPES
from pame.errors import UserError
from pame.personality.indicator import HALVES, Indicator
from pame.personality.users import User, halves


def test_the_halves_share_no_user_and_have_each_type_alike():
    users = [User(name, (number,)) for number, name in enumerate(TYPES * 4)]
    first, second = halves(users, seed=0)
    assert {*first, *second} == set(users)
    assert [user.type for user in first] == [user.type for user in second] == sorted(TYPES * 2)
    assert halves(users, seed=0)[0] == first != halves(users, seed=1)[0]


def test_both_ship_and_differ():
    [first], [second] = (
        Indicator.shipped(name).predict(["I love you, and feel so happy!"]) for name in HALVES
    )
    assert first != second
    assert first.type[2] == second.type[2] == "F"
    with pytest.raises(UserError, match="first_half"):
        Indicator.shipped("first")
