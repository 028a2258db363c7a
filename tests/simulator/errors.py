"""Refusals, and the error body of each API."""

from .steps import Fail
from .wire import new_id

ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
OPENAI_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded", 503: "server_is_overloaded"}


class Refusal(Exception):
    def __init__(self, message, status=400, **fields):
        super().__init__(message)
        self.step = Fail(status, message=message, **fields)


def need(condition, message, **fields):
    if not condition:
        raise Refusal(message, **fields)


def error_body(api, fail):
    server_side = fail.status >= 500
    if api == "anthropic":
        kind = ANTHROPIC_TYPES.get(fail.status, "api_error" if server_side else "invalid_request_error")
        error = {"type": fail.type or kind, "message": fail.message}
        if fail.code:
            error["details"] = {"error_code": fail.code}
        return {"type": "error", "error": error, "request_id": new_id("req_")}
    kind = "server_error" if server_side else "rate_limit_error" if fail.status == 429 else "invalid_request_error"
    code = fail.code or fail.type or OPENAI_CODES.get(fail.status)
    return {"error": {"message": fail.message, "type": fail.type or kind, "param": fail.param, "code": code}}
