"""The MBTI indicator."""
