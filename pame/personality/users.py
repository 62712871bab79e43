"""People of known type: reading them, splitting them, weighting them and cutting their text short."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pame.dialogue import AXES, TYPES
from pame.errors import UserError, suggest
from pame.io.table import read_table
from pame.personality.scorer import Buckets
from pame.personality.words import buckets

log = logging.getLogger(__name__)

PARTS = 5
MIN_USERS_A_LETTER = 10
MAX_EXCERPTS = 20  # of one user at one length


@dataclass(frozen=True)
class User:
    type: str
    words: Buckets


def read_users(path: Path, masked: bool = True) -> list[User]:
    """One user for each row of a table with the columns `type` and `posts`."""
    users = []
    seen: dict[str, str] = {}
    for row in read_table(path, ["type", "posts"]):
        written, posts = row.cells["type"], row.cells["posts"].replace("|||", " ")
        name = written.upper().removesuffix("-A").removesuffix("-T")
        if name not in TYPES:
            raise UserError(f"{row.where}: unknown type {written!r}. {suggest(name, TYPES)}")
        if not posts.strip():
            raise UserError(f"{row.where}: posts is empty. Add the user's posts, or remove the row.")
        if posts in seen:  # a copy could land on both sides of the split
            log.warning("%s: skipped, since its posts repeat those of %s.", row.where, seen[posts])
        elif not (words := buckets(posts, masked)):
            log.warning("%s: skipped, since its posts hold no word but links and type names.", row.where)
        else:
            users.append(User(name, words))
        seen.setdefault(posts, row.where)
    counts = {letter: sum(letter in user.type for user in users) for letter in "".join(AXES)}
    if rare := [f"{count} with {letter}" for letter, count in counts.items() if count < MIN_USERS_A_LETTER]:
        raise UserError(
            f"{path}: too few users ({', '.join(rare)}). "
            f"Add users until each letter is in the type of at least {MIN_USERS_A_LETTER}."
        )
    return users


def splits(users: Sequence[User], seed: int) -> list[tuple[list[User], list[User]]]:
    """For each fifth of the users, the rest and that fifth. Each type is dealt out evenly."""
    dealt = _by_type(users, seed)
    return [
        ([user for place, user in enumerate(dealt) if place % PARTS != part], dealt[part::PARTS])
        for part in range(PARTS)
    ]


def halves(users: Sequence[User], seed: int) -> tuple[list[User], list[User]]:
    """Two sets with no user in common. Each type is dealt out evenly."""
    dealt = _by_type(users, seed)
    return dealt[::2], dealt[1::2]


def _by_type(users: Sequence[User], seed: int) -> list[User]:
    shuffled = [users[index] for index in np.random.default_rng(seed).permutation(len(users))]
    return sorted(shuffled, key=lambda user: user.type)


def first_letters(users: Sequence[User]) -> np.ndarray:
    """Whether each user's type has E, S, T and J: [users, axes]."""
    return np.array([[axis[0] in user.type for axis in AXES] for user in users])


def balanced_weights(users: Sequence[User]) -> np.ndarray:
    """Weights [users, axes] that add up to one half for each letter."""
    labels = first_letters(users)
    for axis, column in zip(AXES, labels.T, strict=True):
        if column.all() or not column.any():
            raise UserError(
                f"The split left one side with no user with {axis[int(column[0])]}. "
                "Add users with that letter, or choose another --seed."
            )
    return 0.5 / np.where(labels, labels.sum(axis=0), (~labels).sum(axis=0))


def excerpts(users: Sequence[User], length: int | None) -> tuple[list[list[Buckets]], np.ndarray]:
    """Consecutive runs of `length` words, as histories of one text, and the index of each one's user.

    A user with fewer words, or any user if `length` is None, gives their whole text.
    """
    histories, owners = [], []
    for owner, user in enumerate(users):
        size = min(length or len(user.words), len(user.words))
        for start in range(0, len(user.words) - size + 1, size)[:MAX_EXCERPTS]:
            histories.append([user.words[start : start + size]])
            owners.append(owner)
    return histories, np.array(owners)
