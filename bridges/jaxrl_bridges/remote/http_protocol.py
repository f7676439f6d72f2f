"""What the HTTP server and its client share."""

import os
import re
from pathlib import Path

ROOT = "/v1"
JSON, BYTES = "application/json", "application/octet-stream"
WORKING = 202  # the status of a message that is still being executed: send it again
HOLD_SECONDS = 1.0  # how long the server holds a request before it answers WORKING
TOKEN, TOKEN_FILE = "JAXRL_ASSIST_TOKEN", "JAXRL_ASSIST_TOKEN_FILE"


class Refusal(Exception):
    """A request that is turned down, with the HTTP status that says how."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def read_token(file: str | os.PathLike[str] | None = None) -> str | None:
    """The secret that a server and its clients share. No error quotes it.

    Args:
        file: holds it. By default it is in the file JAXRL_ASSIST_TOKEN_FILE, or JAXRL_ASSIST_TOKEN.

    Returns:
        The token, or None if there is none.
    """
    if file := file or os.environ.get(TOKEN_FILE):
        with Path(file).open(errors="replace") as source:
            token = source.read(1024)
    elif not (token := os.environ.get(TOKEN, "")):
        return None
    if not re.fullmatch("[!-~]{16,512}", token := token.strip()):
        raise ValueError(
            f"the token in {file or TOKEN} must be 16 to 512 ASCII characters, with no spaces"
        )
    return token
