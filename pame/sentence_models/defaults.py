"""Which models are used unless the user names others. Without torch, for the command line's help."""

SCORER = "checkpoints/empathy"
CLASSIFIER = "checkpoints/acts"
ACT_THRESHOLD = 0.5
NAME_MODEL = "dslim/bert-base-NER"
MEANING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
GUARD_ENTAILMENT = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
METRIC_ENTAILMENT = "FacebookAI/roberta-large-mnli"  # another, so that the guard does not mark its own work
RISK_ENCODER = "sentence-transformers/all-mpnet-base-v2"
NO_MODEL = "none"

# The paper's metric model comes first. Each later one stands in if those before it cannot be had.
BERTSCORE_LAYERS = {  # as the authors of BERTScore tuned them
    "microsoft/deberta-xlarge-mnli": 40,
    "FacebookAI/roberta-large": 17,
    "FacebookAI/roberta-base": 10,
}
REPLY_BERTSCORE = "FacebookAI/roberta-large"  # its package's choice for English
BLEURT_MODELS = ("lucadiliello/BLEURT-20", "lucadiliello/BLEURT-20-D3")
PERPLEXITY_MODELS = ("openai-community/gpt2-large", "openai-community/gpt2")
