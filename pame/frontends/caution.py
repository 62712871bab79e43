"""What everyone who talks to a model is told."""

CAUTION = (
    "This is a research model, and no source of care or advice. The personality type is a weak guess from "
    "little text."
)
FIXED = "This is a fixed message for someone who may be at risk. No model wrote it."
