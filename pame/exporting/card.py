"""The card of an exported model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import yaml

from pame.evaluation.card import data_and_terms
from pame.evaluation.report.table import Cell, Table, to_markdown
from pame.exporting.wording import Wording, literal
from pame.io.hub import is_hub_id
from pame.sentence_models.valence import VALENCE

INTRODUCTION = """\
# A PAME model, exported

A plain language model that writes empathetic replies. Its chat template takes the controls as keywords.

```python
from transformers import AutoModelForCausalLM, AutoTokenizer

name = "THIS FOLDER, OR ITS HUB ID"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
messages = [{{"role": "user", "content": "I got the job!"}}]
controls = {controls}
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", **controls)
ids = model.generate(**prompt)[0, prompt["input_ids"].shape[1] :]
print(tokenizer.decode(ids, skip_special_tokens=True).strip())
```

Under llama.cpp and vLLM, the controls go in a request's `chat_template_kwargs`. Under Ollama, with the
`Modelfile`, each is a message whose role is its name: `{{"role": "intent", "content": "..."}}`.

This is a research model, and no source of care or advice. Replies can be wrong or offensive, and can repeat
the training data.

**This export has no guard for a person at risk.** PAME answers a message about suicide or self-harm with a
fixed referral. Here the model answers it, and may encourage harm. Put a check of your own before it."""
LEFT_BEHIND = """\
## What stayed in PAME

- **The emotion head**, with pictures and sound. No emotion is perceived: give one, or the reply has none.
- **The personality indicator.** No type is guessed, so only a given `personality` is mirrored.
- **Guidance**, by which PAME can strengthen the controls. A model that used it steers less here.
- **Windows over a long dialogue.** It was trained on at most {positions:,} tokens, so drop the oldest turns.

Figures that were measured in PAME had these parts, and are not this model's."""
TRAITS = 'A type such as ENFP, some of its letters, or Big Five scores such as {"extraversion": 0.9}'


def card(manifest: Mapping[str, Any], wording: Wording, positions: int) -> str:
    header = {"library_name": "transformers", "pipeline_tag": "text-generation", "tags": ["pame", "empathy"]}
    if is_hub_id(base := manifest["settings"]["base"]):
        header["base_model"] = base
    examples = {
        "emotion": sorted(
            wording.emotions, key=lambda name: VALENCE.get(name) != "good"
        ),  # as its message is
        "intent": sorted(wording.intents, key=lambda name: name != "questioning"),
        "persona": ["ENFP"] * wording.takes_persona,
    }
    terms = replace(data_and_terms({**manifest, "emotion_encoder": None}), findings=())
    return "\n\n".join(
        [
            f"---\n{yaml.safe_dump(header)}---",
            INTRODUCTION.format(controls=literal({key: some[0] for key, some in examples.items() if some})),
            to_markdown([_controls(wording)], []).strip(),
            LEFT_BEHIND.format(positions=positions),
            to_markdown([terms], []),
        ]
    )


def _controls(wording: Wording) -> Table:
    rows = [
        ("emotion", "the last message", ", ".join(wording.emotions)),
        ("personality", "its speaker", TRAITS * wording.takes_persona),
        ("intent", "the reply", ", ".join(wording.intents)),
        (
            "persona",
            "the reply",
            "The same traits. Left out, it mirrors personality." * wording.takes_persona,
        ),
        ("replier", "the reply", "A name. A user message gives its own as name." * wording.names_speakers),
    ]
    caption = "Each is optional. Unless the corpus gave them, the intents and personas were model-labelled."
    return Table(
        "Controls", caption, ["Keyword", "Of", "Values"], [[*map(Cell, row)] for row in rows if row[2]]
    )
