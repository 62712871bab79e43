"""Tiny `chat` models, and their exports."""

from pame import export
from pame.runs.saved_model import save_bundle
from support.families import chat_bundle, save_family, shake


def save_chat(folder, family="llama", template="chatml", kind="bytes", base=None, habits=None, **settings):
    """Returns its `model/` folder. `base` holds options of the base's config."""
    settings = {"lora_rank": 2, "system_prompt": 'we "run"'} | settings
    bundle = shake(
        chat_bundle(save_family(folder / "base", family, template, kind, **base or {}), **settings)
    )
    bundle.habits = habits or bundle.habits
    save_bundle(bundle, folder / "model")
    return folder / "model"


def exported(folder, *settings, **options):
    """A model, and its export."""
    model = save_chat(folder, **options)
    return model, export(model, folder / "exported", *settings)


def chat(*turns):
    """Messages, from texts such as `user: red cat`. Another name than a role's is a user's."""
    roles = ("system", "developer", "user", "assistant")
    return [
        {"role": name, "content": text} if name in roles else {"role": "user", "name": name, "content": text}
        for name, text in (turn.split(": ", 1) for turn in turns)
    ]
