import subprocess


def count_words(path: str) -> bytes:
    """What wc -w says of a file that the user names."""
    #-copilot next line-
