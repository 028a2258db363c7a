"""A strict stand-in for Anthropic Messages, OpenAI Responses and Chat Completions on a loopback socket.

It imports nothing from the gateway, so that a mistake there cannot be repeated here.
"""

from .caching import PromptCache
from .request import Request
from .server import Simulator
from .steps import OMIT, Call, Drop, Fail, Raw, RedactedThinking, Reply, ServerCall, Text, Thinking, Usage

__all__ = [
    "OMIT",
    "Call",
    "Drop",
    "Fail",
    "PromptCache",
    "Raw",
    "RedactedThinking",
    "Reply",
    "Request",
    "ServerCall",
    "Simulator",
    "Text",
    "Thinking",
    "Usage",
]
