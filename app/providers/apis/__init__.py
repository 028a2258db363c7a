"""The model APIs. A new one is a module here, a line below, and its name in `app.core.transcript.Api`."""

from app.core.transcript import Api
from app.providers.api import ModelApi
from app.providers.apis.chat import ChatCompletions
from app.providers.apis.messages import Messages
from app.providers.apis.responses import Responses

APIS: dict[Api, ModelApi] = {
    "anthropic": Messages(),
    "responses": Responses(),
    "chat": ChatCompletions(),
}
