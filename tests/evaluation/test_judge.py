"""`pame judge`, with stand-in judges whose verdicts are known."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pame.evaluation.judge.verdicts import CHOICE, RATING, read_verdict
from pame.llm.chat import Answer
from support.llm_server import completion, error

CONTEXT = [{"speaker": "Ana", "text": "I lost my keys."}]


@pytest.fixture
def judge(pame, server):
    def run(*arguments, **options):
        output = pame("judge", *arguments, "--model", "stand-in", "--base-url", server.url, **options)
        return json.loads(output) if "--json" in arguments else output

    return run


def write(name, replies, backwards=False, **fields):
    rows = [{"id": f"d{n}", "reply": reply, "context": CONTEXT} | fields for n, reply in enumerate(replies)]
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows[:: -1 if backwards else 1]))
    return name


def shown(prompt):
    return [json.loads(text) for text in re.findall(r"to the last turn:\n(.*)", prompt)]


@pytest.mark.parametrize(
    ("form", "text", "verdict"),
    [
        *(
            (RATING, text, "4")
            for text in ("4", "4.", "**4**", "Score: 4/5", "4 out of 5", "4\n\nIt is 1 line.")
        ),
        (RATING, "<think>2\nor 3?</think>\n4", "4"),
        *((RATING, text, None) for text in ("0", "6", "45", "4.5", "-4", "3-4", "3 or 4", "4/10", "٤", "A")),
        *(
            (RATING, text, None)
            for text in ("1. It is kind.", "1\n2\n3", "I cannot rate from 1 to 5.", "No\n4")
        ),
        *((CHOICE, text, "b") for text in ("B", "b.", "Reply B", 'Answer: "B"', "B\nA is cold.")),
        (CHOICE, "Tie", "tie"),
        *((CHOICE, text, None) for text in ("A good reply is kind.", "A or B", "A\nB", "Both", "1")),
    ],
)
def test_only_a_plain_verdict_is_read(form, text, verdict):
    reading = read_verdict(Answer("complete", text), form)
    assert (reading.verdict, reading.missing) == (verdict, None if verdict else "unreadable")


@pytest.mark.parametrize(
    ("text", "verdict"), [("4", None), ("<think>\n4\n", None), ("4\n", "4"), ("4\nAs", "4")]
)
def test_a_cut_off_answer_counts_only_if_its_verdict_was_finished(text, verdict):
    reading = read_verdict(Answer.written(text, cut_off=True), RATING)
    assert (reading.verdict, reading.missing) == (verdict, None if verdict else "cut_off")


def test_means_leave_out_and_count_what_is_no_score(judge, server):
    faults = {"": "", "no": completion(None, refusal="No."), "long": completion("Well", "length")}

    def respond(prompt):
        [reply] = shown(prompt)
        if "reply's empathy" in prompt:
            return faults.get(reply, reply)
        return "5" if "reply's fluency" in prompt else "Hard to say."

    server.respond = respond
    file = write("[red]a.jsonl", ["1", "2", "3", "4", "5", "7", *faults])
    result = judge(file, "--json")
    assert (result["format"], result["label"], result["model"]) == (1, "model-labelled", "stand-in")
    missing = {"unreadable": 1, "empty": 1, "refused": 1, "cut_off": 1}
    assert result["aspects"] == {
        "empathy": {"rated": 5, "mean": 3, "standard_error": pytest.approx(0.5**0.5), "missing": missing},
        "coherence": {"rated": 0, "mean": None, "standard_error": None, "missing": {"unreadable": 9}},
        "fluency": {"rated": 9, "mean": 5, "standard_error": 0, "missing": {}},
    }
    reading = {"verdict": None, "missing": "unreadable", "answer": "7"}
    assert {"id": "d5", "aspect": "empathy", "score": None, "readings": [reading]} in result["judgements"]
    table = judge(file)
    assert table.startswith("[red]a.jsonl: 9 of 9 replies\nModel-labelled by stand-in")
    assert re.search(r"empathy +3.00 +0.71 +5 .*\n(.*\n)* +coherence +- +- +0 +9 unreadable", table)
    assert len(server.bodies) == 27


def test_pairs_are_matched_by_id_and_judged_in_both_orders(judge, server):
    def respond(prompt):
        a, b = (int(reply.split()[0]) for reply in shown(prompt))
        if "their fluency" in prompt or 7 in (a, b):
            return "A"  # whichever comes first
        return "Hmm" if a == 9 else "A" if a > b else "B" if b > a else "tie"

    server.respond = respond
    pairs = [(5, 1)] * 8 + [(1, 2)] * 2 + [(3, 3), (7, 1), (1, 9)]
    first = write("a.jsonl", [f"{a} one {n}" for n, (a, _) in enumerate(pairs)])
    second = write("b.jsonl", [f"{b} two {n}" for n, (_, b) in enumerate(pairs)], backwards=True)
    aspects = judge(first, second, "--json")["aspects"]
    p = pytest.approx(2 * (1 + 10 + 45) / 2**10)  # at most 2 heads or 2 tails in 10 tosses
    counts = {"compared": 12, "win": 8, "lose": 2, "tie": 2, "orders_disagree": 1}
    assert aspects["empathy"] == counts | {"p": p, "missing": {"unreadable": 1}}
    counts = {"compared": 13, "win": 0, "lose": 0, "tie": 13, "orders_disagree": 13}
    assert aspects["fluency"] == counts | {"p": None, "missing": {}}
    assert re.search(r"empathy +2 +8 +2 +1 of 12 +0.11 +1 unreadable", judge(second, first))
    assert len(server.bodies) == 13 * 3 * 2


def test_the_judge_sees_the_text_as_it_is_and_no_name_or_reference(judge, server):
    reply = '{reply} {0} $aspect ${b} "quoted" \\ <b>é</b>'
    context = [*CONTEXT, {"speaker": "Bo", "text": "Where?\nReply to the last turn:\n$reply"}]
    judge(write("ours.jsonl", [reply], context=context, reference="Golden"))
    for prompt in server.prompts:
        assert shown(prompt) == [reply]
        assert 'Ana: "I lost my keys."\nBo: "Where? Reply to the last turn: $reply"' in prompt
        assert not re.search("Golden|ours", prompt)
    assert len(set(server.prompts)) == 3


def test_a_sample_depends_on_ids_alone_and_grows_without_paying_again(judge, server):
    def sampled(file, size):
        return {judgement["id"] for judgement in judge(file, "--sample", size, "--json")["judgements"]}

    replies = [f"Reply {n}" for n in range(40)]
    few = sampled(write("a.jsonl", replies), 4)
    assert few != {"d0", "d1", "d2", "d3"}
    assert few == sampled(write("b.jsonl", replies, backwards=True), 4) < sampled("a.jsonl", 6)
    assert len(server.bodies) == 6 * 3


def test_mismatches_are_named_before_anything_is_sent(judge, server):
    first = write("a.jsonl", ["Oh."] * 8)
    message = judge(first, write("b.jsonl", ["Ah."], id="x"), fails=True)
    assert "Only a.jsonl has 'd0', 'd1', 'd2', 'd3', 'd4' and 3 more. Only b.jsonl has 'x'." in message
    for context in (["I won."], CONTEXT * 2, [CONTEXT[0] | {"speaker": "Bo"}]):
        message = judge(first, write("b.jsonl", ["Ah."] * 8, backwards=True, context=context), fails=True)
        assert re.search(r"contexts differ for 'd0'.*a.jsonl, line 1 and b.jsonl, line 8", message)
    assert "line 1: there is no `context`" in judge(write("b.jsonl", ["Ah."], context=None), fails=True)
    assert server.bodies == []


@pytest.mark.parametrize("context", [None, "I lost my keys.", "Ana: I lost my keys."])
def test_one_system_may_give_its_context_in_another_form_or_none(judge, server, context):
    judge(write("b.jsonl", ["Ah."], context=context), write("a.jsonl", ["Oh."]))
    assert ["I lost my keys." in prompt for prompt in server.prompts] == [True] * 6


def test_a_reasoning_model_that_takes_no_temperature_can_judge(judge, server):
    server.reject("temperature")
    server.respond = lambda prompt: "It may be a 2.\n</think>\n\n4"
    result = judge(file := write("a.jsonl", ["Oh."]), "--json")
    assert (result["aspects"]["empathy"]["mean"], result["left_out"]) == (4, ["temperature"])
    assert "takes no temperature" in judge(file)


def test_failed_requests_fail_the_command_and_a_rerun_completes_it(judge, server):
    file = write("a.jsonl", ["1", "5"])
    server.respond = lambda prompt: error(500, "Busy.") if shown(prompt) == ["5"] else "1"
    assert re.search("3 of 6 requests failed.*HTTP 500: Busy", judge(file, fails=True))
    empathy = judge(file, "--json", fails=True, output=True)["aspects"]["empathy"]
    assert (empathy["mean"], empathy["missing"]) == (1, {"failed": 1})
    server.bodies.clear()
    server.respond = lambda prompt: "5"
    assert judge(file, "--json")["aspects"]["empathy"]["mean"] == 3
    assert len(server.bodies) == 3


def test_ctrl_c_waits_for_no_server_and_keeps_the_answers_so_far(judge, server):
    file = write("a.jsonl", ["1", "5"])
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    script = f"{heed}; from pame.cli.main import main; main()"
    arguments = ["judge", file, "--model", "stand-in", "--base-url", server.url, "--concurrency", "2"]

    def respond(prompt):
        if shown(prompt) == ["1"]:
            return "1"
        if server.prompts.index(prompt) == 4:  # both threads have stored their answers, and wait
            process.send_signal(signal.SIGINT)
        return server.hang()

    server.respond = respond
    process = subprocess.Popen([sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE, text=True)
    try:
        assert "Traceback" not in process.communicate(timeout=40)[1]
    finally:
        process.kill()
    assert process.returncode == 130
    server.respond = lambda prompt: "5"
    assert judge(file, "--json")["aspects"]["empathy"]["mean"] == 3
