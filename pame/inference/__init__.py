"""The one path from dialogues to replies, under every command, the Python API and the front ends."""
