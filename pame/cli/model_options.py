"""The options of the commands that ask a chat model, or use the raters."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pame.llm.chat import CONCURRENCY, RETRIES, TIMEOUT
from pame.rewriting.methods import CHAT_MODEL, SENDER, WITH_ACT, WITH_BANK
from pame.sentence_models import defaults

if TYPE_CHECKING:
    from pame.rewriting.rewriter import Rewriter

ChatModel = Annotated[
    str, typer.Option("--model", help="A Hugging Face id or folder, or a model's name at --base-url.")
]
BaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="An OpenAI-compatible endpoint, which gets the texts.")
]
KeyEnv = Annotated[
    str | None, typer.Option(metavar="NAME", help="The environment variable with the endpoint's key.")
]
Bits = Annotated[int | None, typer.Option(help="4 holds a local chat model in four bits, to save memory.")]
Concurrency = Annotated[int, typer.Option(min=1, max=256, help="Requests at a time to the endpoint.")]
Timeout = Annotated[int, typer.Option(min=1, max=86_400, help="Seconds to wait for an answer.")]
Retries = Annotated[int, typer.Option(min=0, max=100, help="Further attempts after a passing fault.")]
MaxTokens = Annotated[
    int | None, typer.Option(min=1, help="For each rewrite. Default: 64 or more, by the source.")
]
Scorer = Annotated[str, typer.Option(help="The empathy scorer: a run, a folder or a Hub id.")]
Classifier = Annotated[str, typer.Option(help="The dialog-act classifier: a run, a folder or a Hub id.")]
Threshold = Annotated[float, typer.Option(min=0, max=1, help="A less probable act is `none`.")]
MethodName = Annotated[
    str | None,
    typer.Option(
        help=f"{SENDER}, zero-shot, pairwise or target; or one of the last two between da- and -implicit or "
        f"-explicit. Default: {SENDER}, but {WITH_ACT} with an act, and {WITH_BANK} with a bank."
    ),
]
PromptFolder = Annotated[Path | None, typer.Option(help="A folder with prompts of your own.")]
Seed = Annotated[int, typer.Option(min=0, max=2**24, help="For what is sampled.")]
MeaningModel = Annotated[str, typer.Option(help="The guard's sentence encoder.")]
NameModel = Annotated[str, typer.Option(help="The guard's finder of names.")]
EntailmentModel = Annotated[str, typer.Option(help="The guard's model of entailment, or none.")]
Cache = Annotated[bool, typer.Option(help="Keep the chat model's answers on disk, so that a batch resumes.")]


@dataclass(frozen=True)
class RewriterOptions:
    """Those of a command that rewrites on the side."""

    rewrite_model: Annotated[
        str, typer.Option(help="The chat model that rewrites, as --model of `pame rewrite`.")
    ] = CHAT_MODEL
    method: MethodName = None
    base_url: BaseUrl = None
    key_env: KeyEnv = None
    rewrite_bits: Annotated[int | None, typer.Option(help="As --bits of `pame rewrite`.")] = None
    max_tokens: MaxTokens = None
    concurrency: Concurrency = CONCURRENCY
    timeout: Timeout = TIMEOUT
    scorer: Scorer = defaults.SCORER
    classifier: Classifier = defaults.CLASSIFIER
    meaning_model: MeaningModel = defaults.MEANING_MODEL
    name_model: NameModel = defaults.NAME_MODEL
    entailment_model: EntailmentModel = defaults.GUARD_ENTAILMENT

    def rewriter(self, cache: bool, retries: int = RETRIES) -> "Rewriter":
        from pame.rewriting.rewriter import Rewriter

        options = asdict(self)
        model, bits = options.pop("rewrite_model"), options.pop("rewrite_bits")
        return Rewriter(model, bits=bits, cache=cache, retries=retries, **options)


def with_rewriter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads options from a signature, so show it each field in place of the parameter `rewriting`."""
    fields, parameters = signature(RewriterOptions).parameters, list(signature(command).parameters.values())
    place = [parameter.name for parameter in parameters].index("rewriting")
    parameters[place : place + 1] = fields.values()

    @wraps(command)
    def gathering(**given: Any) -> None:
        command(rewriting=RewriterOptions(**{name: given.pop(name) for name in fields}), **given)

    gathering.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    return gathering
