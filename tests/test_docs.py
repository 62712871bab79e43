"""The manual's Python examples run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

from pame.llm.client import connect
from pame.rewriting import rewriter
from pame.sentence_models.defaults import CLASSIFIER, GUARD_ENTAILMENT, MEANING_MODEL, NAME_MODEL, SCORER
from support.files import ROOT
from support.served import noise, save_chat_model, save_model

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, base, vit, raters, server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rewriter, "connect", lambda *_, **__: connect("stand-in", server.url))
    for name, folder in {
        "empathy": SCORER,
        "acts": CLASSIFIER,
        "names": NAME_MODEL,
        "meaning": MEANING_MODEL,
        "entailment": GUARD_ENTAILMENT,
    }.items():
        shutil.copytree(raters / name, folder)
    save_model(Path("checkpoints/pretrain/model"), base, vit)
    save_chat_model(Path("checkpoints/demo/finetune/model"), base)
    noise(0).save("face.png")
    exec("\n".join(examples(page)), {})
    assert capsys.readouterr().out.strip()


def test_links_lead_to_pages_and_headings():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            titles = (
                re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                if anchor and target.exists()
                else []
            )
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
