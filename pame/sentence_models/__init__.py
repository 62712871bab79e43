"""Small encoders that say something of a sentence: its empathy, its dialog act, its names, its meaning."""
