"""Failures that a caller or an operator can act on. Each has a stable code, and a message that is safe to show."""

from typing import Any, ClassVar


class GatewayError(Exception):
    status: int = 500
    default_code: ClassVar[str] = "internal_error"

    def __init__(
        self, message: str, *, code: str | None = None, retry_after: float | None = None, **members: Any
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.default_code
        self.retry_after = retry_after
        self.members = members


class BadRequest(GatewayError):
    status = 400
    default_code = "bad_request"


class Unauthenticated(GatewayError):
    status = 401
    default_code = "unauthenticated"


class Forbidden(GatewayError):
    status = 403
    default_code = "forbidden"


class NotFound(GatewayError):
    status = 404
    default_code = "not_found"


class UnknownAgent(NotFound):
    default_code = "unknown_agent"

    def __init__(self) -> None:
        super().__init__("There is no such agent.")


class Conflict(GatewayError):
    status = 409
    default_code = "conflict"


class Gone(GatewayError):
    status = 410
    default_code = "gone"


class PreconditionFailed(GatewayError):
    status = 412
    default_code = "precondition_failed"


class TooLarge(GatewayError):
    status = 413
    default_code = "too_large"


class Invalid(GatewayError):
    """A field is wrong. The reason never quotes the submitted value, which may be a secret."""

    status = 422
    default_code = "invalid"

    def __init__(self, field: str, reason: str, *others: tuple[str, str], code: str | None = None) -> None:
        self.errors = [(field, reason), *others]
        super().__init__(
            "; ".join(f"{name}: {why}" if name else why for name, why in self.errors),
            code=code,
            errors=[{"field": name, "reason": why} for name, why in self.errors],
        )


class TooManyRequests(GatewayError):
    status = 429
    default_code = "rate_limited"


class Unavailable(GatewayError):
    status = 503
    default_code = "unavailable"


class StoreUnavailable(Unavailable):
    """The store did not answer. A write may or may not have been applied."""

    default_code = "store_unavailable"

    def __init__(self, message: str = "The store is not answering.") -> None:
        super().__init__(message, retry_after=1)


class NewerFormat(Unavailable):
    default_code = "newer_format"


class StartupError(Exception):
    """The process cannot start. The message is the one line that the user sees."""
