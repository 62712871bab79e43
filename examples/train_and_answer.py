"""Train on a few dialogues of your own, score the run, and answer with it."""

import pame

NEWS = {"joy": ("I passed", "Well done!"), "sadness": ("I failed", "I am sorry.")}
dialogues = [
    {
        "turns": [
            {"speaker": "Ana", "text": f"{news} test {n}.", "emotion": emotion},
            {"speaker": "Bo", "text": reply},
        ]
    }
    for emotion, (news, reply) in NEWS.items()
    for n in range(30)
]
run = pame.finetune(dialogues, "init_from=null", "trainer.max_epochs=8", configs=["tiny"])
print(pame.evaluate(run)["ppl"])
print(pame.Responder.load(run).reply([{"speaker": "Ana", "text": "I passed test 99."}], top_p=0).text)
