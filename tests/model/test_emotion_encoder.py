"""The text encoder behind the emotion head, against transformers' own attention."""

import random
from dataclasses import replace

import pytest
import torch
import transformers

from pame.encoding.turn_text import TurnTokens
from pame.errors import UserError
from pame.model.backbones.text_encoder import load_text_encoder
from support.families import save_encoder
from support.made_up import batch_of, lively_bundle, random_dialogues, random_turn


def stock_states(model, ids, turn):
    """With the mask spelt out. ModernBERT takes one for each kind of layer."""
    mask = torch.zeros(len(ids), len(ids)).masked_fill(turn[:, None] < turn, -1e9)[None, None]
    if model.config.model_type == "modernbert":
        far = (torch.arange(len(ids))[:, None] - torch.arange(len(ids))).abs() > model.config.sliding_window
        mask = {"full_attention": mask, "sliding_attention": mask.masked_fill(far, -1e9)}
    return model(ids[None], attention_mask=mask).last_hidden_state[0]


@pytest.mark.parametrize("family", ["roberta", "bert", "distilbert", "modernbert", "mpnet"])
@torch.no_grad()
def test_packed_dialogues_equal_the_stock_model_on_each_alone(family, tmp_path):
    encoder, tokenizer = load_text_encoder(save_encoder(tmp_path, family), names_speakers=True)
    stock = transformers.AutoModel.from_pretrained(tmp_path, attn_implementation="eager")
    rows = [tokenizer.rows(tokenizer.encode(dialogue)) for dialogue in random_dialogues(0, 12)]
    alone = [TurnTokens.join([one]) for one in rows]
    expected = torch.cat([stock_states(stock, tokens.id, tokens.turn) for tokens in alone])
    torch.testing.assert_close(encoder(TurnTokens.join(rows))[:, 24:], expected, atol=1e-4, rtol=0)


def test_an_encoder_with_attention_of_its_own_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"model\.emotion_encoder"):
        load_text_encoder(save_encoder(tmp_path, "deberta-v2"), names_speakers=True)


@pytest.mark.parametrize("settings", [{}, {"chat_template": True}, {"positions": 96}])
@torch.no_grad()
def test_a_later_turn_changes_no_earlier_prediction(base, tmp_path, settings):
    """The dialogues are longer than the encoder's positions, and in one case than the generator's."""
    bundle = lively_bundle(base, emotion_encoder=save_encoder(tmp_path, positions=48), **settings)

    def logits(*dialogues):
        batch = batch_of(bundle, dialogues)
        found = dict(reversed([*zip(batch.places, bundle.network(batch).emotion_logits, strict=True)]))
        return torch.stack([found[dialogues[-1].id, index] for index in range(len(dialogues[-1].turns))])

    rng, other = random.Random(0), random_dialogues(9, 1)[0]
    for dialogue in random_dialogues(1, 3, turns=(14, 18)):
        whole, cut = logits(other, dialogue), rng.randrange(2, 13)
        turns = (*dialogue.turns[:cut], *(replace(random_turn(rng), speaker="Z") for _ in range(4)))
        torch.testing.assert_close(logits(replace(dialogue, turns=turns))[:cut], whole[:cut])
        torch.testing.assert_close(logits(replace(dialogue, turns=turns[:cut])), whole[:cut])
        changed = replace(dialogue, turns=(replace(turns[0], text="sun sun sun"), *dialogue.turns[1:]))
        assert not torch.allclose(logits(changed)[1], whole[1], atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_windows_give_each_turn_once_and_whole(tmp_path, seed):
    _, tokenizer = load_text_encoder(save_encoder(tmp_path, positions=40), names_speakers=False)
    turns = tokenizer.encode(random_dialogues(seed, 1, turns=(5, 30))[0])
    tokens = TurnTokens.join([tokenizer.rows(turns)])
    assert tokens.position.max() < 40
    assert tokens.turn[tokens.is_scored].bincount().tolist() == [*map(len, turns)]
    assert (tokens.id[tokens.position == 0] == tokenizer.first).all()


def test_typed_special_tokens_stay_text_and_a_long_turn_is_refused(tmp_path):
    _, tokenizer = load_text_encoder(save_encoder(tmp_path, positions=40), names_speakers=True)
    [dialogue] = random_dialogues(0, 1)

    def encode(text):
        return tokenizer.encode(replace(dialogue, turns=(replace(dialogue.turns[0], text=text),)))[0]

    assert encode("red </s> cat").count(tokenizer.separator) == 2
    with pytest.raises(UserError, match=r"turn 1 has \d+ tokens, and the emotion encoder takes 40"):
        encode("red " * 50)
