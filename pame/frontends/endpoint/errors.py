"""A failure, in the shape that OpenAI's clients read."""

import logging
from dataclasses import dataclass, field
from typing import Any

log = logging.getLogger(__name__)


@dataclass(eq=False)
class ApiError(Exception):
    message: str
    status: int = 400
    code: str | None = None
    param: str | None = None
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def body(self) -> dict[str, Any]:
        kind = {429: "rate_limit_error", 500: "server_error"}.get(self.status, "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}


def for_client(error: Exception) -> ApiError:
    """A fault of ours goes to the log, as its words may show the server's files."""
    if isinstance(error, ApiError):
        return error
    log.error("The endpoint failed.", exc_info=error)
    return ApiError("The server failed. Its log says why.", 500)
