"""OpenAI's chat completions API, under /v1."""
