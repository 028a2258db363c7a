"""The config file: model endpoints and definitions, with `${VAR}` for what must stay out of git."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import Field

from app.core.definitions.backend import MASK
from app.core.definitions.base import Input, Name, parse
from app.core.definitions.endpoint import EndpointDefinition
from app.core.documents import load_document
from app.core.errors import GatewayError, Invalid, StartupError
from app.core.jsontext import JsonObject

MAX_FILE_BYTES = 32 * 2**20

_OURS = re.compile(r"(export\s+)?(TOOLGATE|ANTHROPIC|OPENAI|OTEL)_", re.IGNORECASE)
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\})?", re.ASCII)
_UNQUOTED_IN_BRACES = re.compile(rb"(?<!\$)[{\[][^\n\"'{\[]*\$\{")


class _Parts(Input):
    endpoints: dict[str, Any] | None = None
    backends: dict[str, Any] | None = None
    tools: dict[str, Any] | None = None
    agents: dict[str, Any] | None = None
    imports: dict[str, Any] | None = None

    @classmethod
    def normalise(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Fields that start with `x-` are a place for YAML anchors."""
        return {name: part for name, part in data.items() if not name.startswith("x-")}


class _Endpoints(Input):
    endpoints: dict[Name, EndpointDefinition] = Field(default_factory=dict)


@dataclass(frozen=True, slots=True, repr=False)
class Config:
    endpoints: dict[str, EndpointDefinition]
    bundle: JsonObject
    """The body for `POST /registry/apply`."""
    notes: list[str]
    """What the file holds that is not applied."""


def read_variables() -> dict[str, str]:
    """The environment, over `.env`. As for settings, an empty variable is not set, and our own names have no case."""
    given = [*read_env_file(Path(".env")).items(), *os.environ.items()]
    own = [(name.upper(), value) for name, value in given if _OURS.match(name)]
    return {name: value for name, value in given + own if value}


def read_env_file(path: Path) -> dict[str, str | None]:
    """python-dotenv skips a line that it cannot read. A skipped Redis URL would quietly mean another store."""
    with naming_file(path):
        text = path.read_text("utf-8-sig") if path.exists() and not path.is_dir() else ""
        for line in parse_stream(StringIO(text)):
            statement = line.original.string.lstrip()
            if line.value is None and _OURS.match(statement) and not statement.strip().isidentifier():
                number = line.original.line + line.original.string.removesuffix(statement).count("\n")
                raise Invalid(f"line {number}", "must have the form NAME=value, with any quotes closed")
    return dotenv_values(stream=StringIO(text))


@contextmanager
def naming_file(path: Path | str) -> Iterator[None]:
    """Whatever is wrong with a file becomes one line that starts with its name."""
    try:
        yield
    except OSError as error:
        raise StartupError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise StartupError(f"{path} is not UTF-8. Save it again in that encoding.") from None
    except GatewayError as error:
        raise StartupError(f"{path}: {error.message}") from None


def read_file(path: Path) -> bytes:
    with naming_file(path), path.expanduser().open("rb") as file:
        if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise Invalid("", f"The file is larger than {MAX_FILE_BYTES // 2**20} MB.")
    return data


def load_config(path: Path, variables: Mapping[str, str], *, with_endpoints: bool = True) -> Config:
    with naming_file(path):
        parts = {name: part for name, part in _parts(read_file(path)) if part}
        filler = _Filler(variables)
        if not with_endpoints and parts.pop("endpoints", None):
            filler.notes.append("`endpoints` are left out: only `toolgate serve --config` reads them.")
        bundle = filler.fill(parts, "")
        if filler.missing:
            first, *others = [(place, f"{name} is not set") for name, place in filler.missing.items()][:20]
            raise Invalid(*first, *others, ("", "set it in the environment or .env, or write $${ for a literal ${"))
        endpoints = parse(_Endpoints, {"endpoints": bundle.pop("endpoints", {})}).endpoints
    return Config(endpoints, bundle, filler.notes)


def escape(text: str) -> str:
    """Text that a config file gives back as it is."""
    return text.replace("${", "$${")


def kept_secret(variable: str) -> str:
    """A reference which, while the variable is not set, leaves the gateway's secret as it is."""
    return f"${{{variable}:-{MASK}}}"


def _parts(data: bytes) -> _Parts:
    try:
        document = load_document(data)
    except Invalid as error:
        if _UNQUOTED_IN_BRACES.search(data):
            raise Invalid("", f"{error.message} Between braces or brackets, put ${{VAR}} in quotes.") from None
        raise
    if document is None:
        raise Invalid("", "It is empty.")
    if not isinstance(document, dict):
        raise Invalid("", "It must be a mapping with `endpoints`, `backends`, `tools` or `agents`.")
    return parse(_Parts, document)


class _Filler:
    """Works on parsed values, so that nothing in a variable can be read as YAML, or as another reference."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self.missing: dict[str, str] = {}
        self.notes: list[str] = []

    def fill(self, value: Any, place: str) -> Any:
        if isinstance(value, dict):
            filled = {key: self.fill(item, f"{place}.{key}" if place else key) for key, item in value.items()}
            # Three stars are never a credential, and a backend keeps the secret that is left out.
            is_backend = place.startswith("backends.")
            return {key: item for key, item in filled.items() if not (is_backend and item == MASK)}
        if isinstance(value, list):
            return [self.fill(item, f"{place}.{index}") for index, item in enumerate(value)]
        return _REFERENCE.sub(lambda found: self._value(found, place), value) if isinstance(value, str) else value

    def _value(self, reference: re.Match[str], place: str) -> str:
        name, default = reference["name"], reference["default"]
        if reference[0] == "$${":
            return "${"
        if name is None:
            raise Invalid(place, "${ must start ${NAME} or ${NAME:-default}; write $${ for a literal ${")
        if name in self._variables:
            return self._variables[name]
        if default is None:
            self.missing.setdefault(name, place)
        elif default == MASK:
            self.notes.append(f"{name} is not set, so {place} has to be stored in the gateway already.")
        return default or ""
