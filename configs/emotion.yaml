# Naming emotions well: a text encoder beside the generator. With optim.reply_weight=0 it trains alone.
model:
  emotion_encoder: FacebookAI/roberta-large
