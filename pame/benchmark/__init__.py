"""PAME against its peers: Hugging Face's GPT-2, TRL, transformers and llama.cpp."""
