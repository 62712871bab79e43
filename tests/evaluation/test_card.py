import json
import shutil
from pathlib import Path

from huggingface_hub import ModelCard

from pame.evaluation.card import MARK
from support.made_up import small
from support.runs import rows


def test_the_card_has_every_stages_terms_the_settings_and_the_figures(pame, base, corpus, tmp_path):
    pame("pretrain", *small(base), "data.name=sample_pretrain", "trainer.max_steps=1")
    shutil.move("checkpoints/pretrain/model", "parent")
    odd = corpus.rename(corpus.with_name("<b>my|chats"))
    pame("finetune", odd, "-c", "tiny", "init_from=parent", "run.dir=run", "optim.lr=0.0123")
    path = Path("run/model/README.md")
    best = min((row for row in rows("run") if row["valid_loss"]), key=lambda row: float(row["valid_loss"]))
    assert f"validation at step {best['step']} | {float(best['valid_ppl']):.2f}" in path.read_text()

    figures = json.loads(pame("evaluate", "run", "decode.top_p=0.5"))
    card = ModelCard.load(path)
    assert card.data.library_name == "pame"
    assert f"test, decode.top_p=0.5 | {figures['ppl']:.2f} | {figures['dist1']:.2f}" in card.text
    assert card.text.index("Model-written") < card.text.index(r"\<b>my\|chats")
    assert "optim.lr: 0.0123" in card.text
    assert str(tmp_path.parent) not in card.text

    path.write_text(edited := path.read_text().replace(MARK, "Mine."))
    pame("evaluate", "run")
    assert path.read_text() == edited
