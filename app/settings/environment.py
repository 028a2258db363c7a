"""Settings from the environment and `.env`."""

import base64
import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from cryptography.fernet import Fernet
from platformdirs import user_data_path
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from app.core.definitions.agent import DEFAULT_AGENT, ModelName
from app.core.definitions.backend import HeaderSecret, Url
from app.core.definitions.base import Name, describe
from app.core.errors import StartupError
from app.settings.config import read_env_file

PREFIX = "TOOLGATE_"
_OPENAI_ACCOUNT = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID")


def _check_fernet_keys(keys: SecretStr) -> SecretStr:
    try:
        for key in keys.get_secret_value().split(","):
            Fernet(key.strip())
    except ValueError:
        raise ValueError("must be Fernet keys, separated by commas; `toolgate secrets` makes one") from None
    return keys


def webhook_key(secret: SecretStr) -> bytes:
    try:
        key = base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < 16:
        raise ValueError("must be `whsec_` and at least 16 bytes in base64; `toolgate secrets` makes one")
    return key


def _split(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _origin(text: str) -> str:
    """As a browser sends it: in lower case, with no path and no default port."""
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/?#*@]+", origin := text.lower().removesuffix("/")):
        raise ValueError("must be origins such as https://shop.example, with no path or wildcard")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def _vendor(name: str) -> Any:
    return Field(None, validation_alias=name)


_Word = Annotated[str, AfterValidator(str.lower)] | None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
    )

    model: ModelName | None = None
    anthropic_api_key: HeaderSecret | None = _vendor("ANTHROPIC_API_KEY")
    anthropic_base_url: Url | None = _vendor("ANTHROPIC_BASE_URL")
    openai_api_key: HeaderSecret | None = _vendor("OPENAI_API_KEY")
    openai_base_url: Url | None = _vendor("OPENAI_BASE_URL")
    redis_url: SecretStr | None = None
    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Field(
        default_factory=lambda: user_data_path("toolgate")
    )
    admin_key: Annotated[HeaderSecret, Field(min_length=16)] | None = None
    encryption_key: Annotated[SecretStr, AfterValidator(_check_fernet_keys)] | None = None
    lease_seconds: float = Field(15, ge=0.2, le=600)
    retention_days: float = Field(30, ge=0, le=36_500)
    drain_seconds: float = Field(20, ge=0, le=3600)
    turns_per_minute: int = Field(120, ge=0)
    max_turns: int = Field(6000, ge=1)
    metrics_port: int | None = Field(None, ge=1, le=65_535)
    config: Path | None = None
    jwt_issuer: str | None = None
    jwt_audience: str | None = None
    jwt_jwks_url: Url | None = None
    jwt_secret: Annotated[SecretStr, Field(min_length=32)] | None = None
    jwt_agents: Annotated[list[Name], NoDecode, BeforeValidator(_split)] = [DEFAULT_AGENT]
    cors_origins: Annotated[list[Annotated[str, AfterValidator(_origin)]], NoDecode, BeforeValidator(_split)] = []
    webhook_url: Url | None = None
    webhook_secret: SecretStr | None = None
    embedding_model: str | None = None
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    otlp_endpoint: Url | None = _vendor("OTEL_EXPORTER_OTLP_ENDPOINT")
    otlp_traces_endpoint: Url | None = _vendor("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    otlp_protocol: _Word = _vendor("OTEL_EXPORTER_OTLP_PROTOCOL")
    otlp_traces_protocol: _Word = _vendor("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
    otel_exporter: _Word = _vendor("OTEL_TRACES_EXPORTER")
    otel_disabled: _Word = _vendor("OTEL_SDK_DISABLED")
    otel_content: _Word = _vendor("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")

    @model_validator(mode="after")
    def _check_webhook(self) -> Self:
        if self.webhook_url:
            try:
                webhook_key(self.webhook_secret or SecretStr(""))
            except ValueError as error:
                raise ValueError(f"{PREFIX}WEBHOOK_SECRET: {error}") from None
        return self

    @model_validator(mode="after")
    def _check_jwt(self) -> Self:
        given = (self.jwt_issuer, self.jwt_audience, self.jwt_jwks_url or self.jwt_secret)
        if (any(given) and not all(given)) or (self.jwt_jwks_url and self.jwt_secret):
            raise ValueError(f"{PREFIX}JWT_ISSUER, _AUDIENCE, and one of _JWKS_URL and _SECRET must be set together")
        return self

    @model_validator(mode="after")
    def _check_tracing(self) -> Self:
        if self.exports_traces and self.otel_exporter not in (None, "otlp"):
            raise ValueError("OTEL_TRACES_EXPORTER: must be otlp or none")
        if self.exports_traces and (self.otlp_traces_protocol or self.otlp_protocol) not in (None, "http/protobuf"):
            raise ValueError("OTEL_EXPORTER_OTLP_PROTOCOL: must be http/protobuf, which collectors take on port 4318")
        return self

    @property
    def exports_traces(self) -> bool:
        wanted = self.otel_exporter or self.traces_url
        return bool(wanted) and self.otel_exporter != "none" and self.otel_disabled != "true"

    @property
    def traces_url(self) -> str | None:
        return self.otlp_traces_endpoint or (self.otlp_endpoint and f"{self.otlp_endpoint.rstrip('/')}/v1/traces")

    @property
    def traces_hold_content(self) -> bool:
        return self.otel_content in ("true", "span_only", "span_and_event")

    @property
    def plain_redis_url(self) -> str | None:
        return self.redis_url.get_secret_value() if self.redis_url else None

    @property
    def retention_seconds(self) -> float | None:
        return self.retention_days * 86_400 or None


def load_settings(env_file: Path | None = Path(".env"), **overrides: Any) -> Settings:
    in_file = read_env_file(env_file) if env_file else {}
    _refuse_misspellings([*os.environ, *in_file])
    _pass_to_libraries(in_file)
    try:
        return Settings(_env_file=env_file, **overrides)
    except ValidationError as error:
        field, reason = describe(error.errors(include_input=False)[0])
        variable = field if field.isupper() else PREFIX + field.partition(".")[0].upper()
        raise StartupError(f"{variable}: {reason}" if field else reason) from None


def _pass_to_libraries(in_file: dict[str, str | None]) -> None:
    """OpenTelemetry and the OpenAI SDK read these from the environment themselves."""
    names = [name for name in in_file if name.startswith("OTEL_")]
    if any(in_file.get(name) for name in _OPENAI_ACCOUNT):
        names += [*_OPENAI_ACCOUNT, "OPENAI_API_KEY"]  # The account is sent only along with its own key.
    for name in names:
        if (value := in_file.get(name)) and not os.environ.get(name):
            os.environ[name] = value.strip()


def _refuse_misspellings(variables: list[str]) -> None:
    """A misspelt Redis URL would quietly mean another store. Unlike names pass: Kubernetes sets some."""
    known = [name.upper() for name, field in Settings.model_fields.items() if not field.validation_alias]
    for variable in variables:
        name = variable.upper().removeprefix(PREFIX)
        if name != variable.upper() and name not in known and (near := get_close_matches(name, known, 1, 0.85)):
            raise StartupError(f"{variable} is not a setting. Did you mean {PREFIX}{near[0]}?")
