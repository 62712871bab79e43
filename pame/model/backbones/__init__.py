"""The language models behind the generator. Nothing outside this package knows which one it has."""
