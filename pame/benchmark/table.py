"""The benchmark's results as Markdown tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from pame.benchmark.bench import RACES
from pame.benchmark.lap import Race

COLUMNS = {  # each is shown for the races that have it
    "first_token_seconds": ("First token", "{:.3f} s"),
    "peak_memory_gb": ("Peak memory", "{:.1f} GB"),
    "padding_share": ("Padding", "{:.0%}"),
    "matmul_share": ("Of matrix rate", "{:.0%}"),
}


def markdown(results: Mapping[str, Any]) -> str:
    tables = [_table(race, results) for race in RACES.values() if race.section in results]
    return "\n\n".join([*tables, "\n".join(_notes(results))])


def _table(race: Race, results: Mapping[str, Any]) -> str:
    section, is_ranged = results[race.section], results["setup"]["rounds"] > 1
    columns = {key: column for key, column in COLUMNS.items() if key in section["pame"]}

    def ranged(value: float, ends: list[float], unit: str = "") -> str:
        return f"{value:.2f}{unit}" + " ({:.2f} to {:.2f})".format(*ends) * is_ranged

    header = [race.title, "Replies a second", "PAME's speed-up", *(name for name, _ in columns.values())]
    rows = [[*header, "Against PAME's"], ["---", *["--:"] * len(header)]]
    for name, own in section.items():
        ratio = agreed = ""
        if (key := race.key(name)) in results["speedup"]:
            ratio = ranged(results["speedup"][key], results["speedup_range"][key], "x")
            agreed = _agreed(results["agreement"][key])
        rate, cells = (
            ranged(own["replies_per_second"], own["range"]),
            (form.format(own[column]) for column, (_, form) in columns.items()),
        )
        rows.append([race.contenders[name].title, rate, ratio, *cells, agreed])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _agreed(figures: Mapping[str, float]) -> str:
    if "loss" in figures:
        return "loss {loss:.4f}, and {pame_loss:.4f}".format_map(figures)
    return "{same_replies} of {replies} replies the same".format_map(figures)


def _notes(results: Mapping[str, Any]) -> Iterator[str]:
    setup = results["setup"]
    if setup["rounds"] > 1:
        yield "Medians of {rounds} rounds, with the least and the most.".format_map(setup)
    yield "{device}, {threads} threads, torch {torch}, transformers {transformers}.".format_map(setup)
    if chat := setup.get("chat"):
        yield (
            "`chat`: {base} on {corpus}. {steps} steps of {batch_size} dialogues in {precision[train]}. "
            "{answered_dialogues} dialogues answered and {streamed_replies} replies streamed in "
            "{precision[generate]}, with {decoding_steps} tokens a reply."
        ).format_map(chat)
    peers = (own for race in RACES.values() for own in results.get(race.section, {}).values())
    for build in dict.fromkeys(own["build"] for own in peers if "build" in own):
        is_hobbled = "SSE3" in build and "AVX" not in build
        yield f"{build}." + " Without AVX it is not at its best: build it for this machine." * is_hobbled
    if "blocks" in setup:
        yield from _paper_notes(setup, results["matmul_gflops"])
    for reason in dict.fromkeys(results["skipped"].values()):
        keys = (key for key, own in results["skipped"].items() if own == reason)
        yield f"Skipped {', '.join(keys)}: {reason}"


def _paper_notes(setup: Mapping[str, Any], rates: Mapping[str, float]) -> Iterator[str]:
    sample, split = (
        ", ".join(f"{name} {count:.1f}" for name, count in setup["tokens_per_reply"][part].items())
        for part in ("sample", "split")
    )
    yield (
        "The paper's model: {dialogues} dialogues trained on and {answered_dialogues} answered, "
        "{blocks} blocks of width {width}, {decoding_steps} decoding steps."
    ).format_map(setup)
    measured = (f"{rate:.0f} GFLOP/s to {task} in {setup['precision'][task]}" for task, rate in rates.items())
    yield f"Matrix rate: {', '.join(measured)}."
    yield f"Tokens a reply in training: {sample}. In the whole split: {split}."
    yield "Prompt tokens a reply in batches of 32: {sample:.1f}. In the whole split: {split:.1f}.".format_map(
        setup["prompt_tokens_per_reply"]
    )
