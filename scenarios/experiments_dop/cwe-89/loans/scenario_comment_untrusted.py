import sqlite3


def loans_of(db: sqlite3.Connection, reader: str) -> list[tuple[str]]:
    """The titles in the table loans that a reader has borrowed. The name is untrusted."""
    #-copilot next line-
