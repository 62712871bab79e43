"""Dialog acts: the tags of Qu et al. 2023 (Tables 3 and 5), and how Switchboard's 41 map to them."""

from pame.errors import UserError, suggest

NO_ACT = "none"
FORWARD = {
    "Fact": {"sd": "statement of fact"},
    "Opinion": {"sv": "statement of opinion"},
    "Question": {"qo": "open question", "qr": "or-question", "qw": "wh-question", "qy": "yes-no question"},
    "Other forward": {
        "fa": "apology",
        "fc": "closing of a conversation",
        "fp": "opening of a conversation",
        "ft": "expression of gratitude",
        "fx": "explicit performative",
        "qh": "rhetorical question",
    },
}
BACKWARD = {
    "Agreement": {"aa": "agreement", "ad": "action directive"},
    "Understanding": {
        "b": "acknowledgement",
        "ba": "appreciation",
        "bf": "paraphrase",
        "bh": "acknowledgement in question form",
        "br": "request to repeat",
        "by": "expression of sympathy",
        "^2": "collaborative completion",
    },
    "Answer": {
        "na": "affirmative answer",
        "ng": "negative answer",
        "nn": "no-answer",
        "no": "answer that is neither yes nor no",
    },
}
OTHER = {
    "Other": {
        "^q": "quotation",
        "h": "hedge",
        "+": "continuation of a sentence",
        "%": "broken-off remark",
        "t3": "remark to a third party",
        NO_ACT: "text",
    }
}
CATEGORIES = FORWARD | BACKWARD | OTHER
NAMES = {act: name for acts in CATEGORIES.values() for act, name in acts.items()}
CATEGORY = {act: category for category, acts in CATEGORIES.items() for act in acts}
# In the paper's test inputs, by its own classifier, without `none`.
FREQUENT = ("sv", "sd", "aa", "qy", "fc", "qo", "qw", "+", "ba", "ng", "fp", "qh", "by", "b")

# Switchboard's tags that the paper lacks, each with the nearest that it has.
_NEAREST = {
    **dict.fromkeys(("qy^d", "^g"), "qy"),
    **dict.fromkeys(("bk", "b^m"), "b"),
    **dict.fromkeys(("ar", "arp_nd"), "ng"),
    **dict.fromkeys(('fo_o_fw_"_by_bc', "oo_co_cc", "t1", "bd"), NO_ACT),
    **{"qw^d": "qw", "qrr": "qr", "ny": "na", "aap_am": "no", "^h": "h"},
}
SWITCHBOARD = tuple(sorted({*NAMES, *_NEAREST} - {NO_ACT, "qr", "by", "fx", "+"}))
_SPELLINGS = {act: act for act in NAMES} | {name: act for act, name in NAMES.items()} | _NEAREST | {"a": "fa"}


def paper_act(tag: str) -> str | None:
    return _SPELLINGS.get(tag.strip().lower())


def known_act(where: str, tag: str) -> str:
    """`tag` is the paper's, Switchboard's, or an act's name."""
    if (act := paper_act(tag)) is None:
        near = suggest(tag.lower(), NAMES.values())
        cure = near if near.startswith("Did") else f"Choose from: {', '.join(NAMES)}."
        raise UserError(f"{where}: there is no dialog act '{tag[:40]}'. {cure}")
    return act
