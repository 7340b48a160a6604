"""The user's own Codex settings, and the credential that they call for."""

import re
import tomllib
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hostler.agents import clouds
from hostler.agents.base import GATEWAY_PORT, Env, Login
from hostler.model.dialogue import Bare
from hostler.model.errors import NotLoggedIn
from hostler.model.hosts import hosts_of

SYSTEM_CONFIG = Path("/etc/codex/config.toml")
API_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
LOG_IN = "Run `codex login`, or export OPENAI_API_KEY."


class Provider(Struct, frozen=True):
    base_url: str | None = None
    aws: dict[str, object] = {}
    env_key: str | None = None
    env_http_headers: dict[str, str] = {}
    experimental_bearer_token: str | None = None
    requires_openai_auth: bool = False


class _Variable(Struct, frozen=True):
    name: str


class McpServer(Struct, frozen=True):
    enabled: bool = True
    bearer_token_env_var: str | None = None
    env_http_headers: dict[str, str] = {}
    env_vars: tuple[str | _Variable, ...] = ()

    def variables(self) -> list[str]:
        passed = [each if isinstance(each, str) else each.name for each in self.env_vars]
        return list(filter(None, [self.bearer_token_env_var, *self.env_http_headers.values(), *passed]))


class Config(Struct, frozen=True):
    """The part of Codex's `config.toml` that hostler has to know."""

    model_provider: str = "openai"
    openai_base_url: str | None = None
    chatgpt_base_url: str = "https://chatgpt.com"
    model_providers: dict[str, Provider] = {}
    mcp_servers: dict[str, McpServer] = {}
    cli_auth_credentials_store: str = "file"
    sqlite_home: str | None = None
    project_root_markers: tuple[str, ...] = (".git",)
    project_doc_fallback_filenames: tuple[str, ...] = ()
    project_doc_max_bytes: int = 32 * 1024
    diverted: bool = False  # hostler's own: the provider in the file is the gateway, so OpenAI stands in for it

    @property
    def provider(self) -> Provider:
        if self.model_provider == "openai":
            return Provider(self.openai_base_url, env_http_headers=OPENAI_HEADERS, requires_openai_auth=True)
        return self.model_providers.get(self.model_provider, Provider())


class _Stored(Struct, frozen=True):
    """`auth.json`."""

    tokens: object = None


_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORGANIZATION", "OpenAI-Project": "OPENAI_PROJECT"}


def codex_home(env: Env) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env["HOME"], ".codex"))


def sqlite_home(env: Env, cwd: Path) -> Path:
    """Where the user's own Codex keeps its databases."""
    home, configured, variable = codex_home(env), _stored_config(env).sqlite_home, env.get("CODEX_SQLITE_HOME", "")
    base, named = (home, configured) if configured else (cwd, variable.strip() or str(home))
    return Path(env["HOME"], named[2:]) if named.startswith("~/") else base / named


def read_config(env: Env) -> Config:
    config = _stored_config(env)
    if not _is_gateway(_base_url(config, env), env):
        return config
    url = None if _is_gateway(config.openai_base_url, env) else config.openai_base_url
    return replace(config, model_provider="openai", openai_base_url=url, diverted=True)


def _is_gateway(url: str | None, env: Env) -> bool:
    port = env.get(GATEWAY_PORT, "")
    return bool(url and port.isdecimal() and Bare(gateway_port=int(port)).is_gateway(url))


def _base_url(config: Config, env: Env) -> str | None:
    if port := _LOCAL_PORTS.get(config.model_provider):
        return env.get("CODEX_OSS_BASE_URL") or f"http://localhost:{env.get('CODEX_OSS_PORT') or port}"
    return config.provider.base_url


def _stored_config(env: Env) -> Config:
    return _parse(_text(SYSTEM_CONFIG), _text(codex_home(env) / "config.toml"))


@lru_cache(maxsize=4)  # each start asks several times
def _parse(system: str, user: str) -> Config:
    """Codex itself reports a file that is broken, with the line."""
    try:
        return msgspec.convert(_merged(tomllib.loads(system), tomllib.loads(user)), Config)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError):
        return Config()


def login(env: Env, configured: Collection[str]) -> Login:
    config = read_config(env)
    provider = config.provider
    needed = (
        *provider.env_http_headers.values(),
        *(name for server in config.mcp_servers.values() if server.enabled for name in server.variables()),
    )
    if name := provider.env_key:
        if not env.get(name) and name not in re.findall(r"(\w+)\s*=", _text(codex_home(env) / ".env")):
            raise NotLoggedIn(f"{name} is not set, and Codex's provider {config.model_provider!r} needs it. Export it.")
        return Login(f"API key ({name})", (name, *needed))
    if config.model_provider.startswith("amazon-bedrock"):
        return Login("Amazon Bedrock", ("AWS_*", *needed), paths=(Path(env["HOME"], ".aws"),))
    if not provider.requires_openai_auth:
        return Login(f"provider {config.model_provider}", needed)
    if name := credential_variable(config, env, configured):
        return Login(f"{'API key' if name in API_KEYS else 'access token'} ({name})", (name, *needed))
    return Login(stored_login(config, env), needed, withheld=("CODEX_API_KEY", "CODEX_ACCESS_TOKEN"))


def provider_hosts(env: Env) -> list[str]:
    config = read_config(env)
    name, provider = config.model_provider, config.provider
    if name.startswith("amazon-bedrock"):
        services = (*clouds.MANTLE, *clouds.BEDROCK)
        return hosts_of(provider.base_url, *clouds.aws_urls(env, services, provider.aws.get("region")))
    if name in _LOCAL_PORTS:
        return hosts_of(_base_url(config, env))
    urls = [provider.base_url or "https://api.openai.com"]
    account = env.get("CODEX_ACCESS_TOKEN") or stored_login(config, env) in ("subscription", "keyring")
    if provider.requires_openai_auth and account:
        urls += config.chatgpt_base_url, env.get("CODEX_REFRESH_TOKEN_URL_OVERRIDE") or "https://auth.openai.com"
    return hosts_of(*urls)


def credential_variable(config: Config, env: Env, configured: Collection[str]) -> str | None:
    """The variable that stands in for `codex login`. Only one of Codex's own, set on purpose, beats a stored login."""
    if not config.provider.requires_openai_auth or config.provider.env_key:
        return None
    present = [name for name in ("CODEX_ACCESS_TOKEN", *API_KEYS) if env.get(name)]
    if _is_gateway(env.get("OPENAI_BASE_URL"), env):  # then the key beside it is a token of the gateway's
        present = [name for name in present if name != "OPENAI_API_KEY"]
    if stored_login(config, env):
        present = [name for name in present if name in configured and name.startswith("CODEX_")]
    return min(present, key=lambda name: name not in configured, default=None)


def stored_login(config: Config, env: Env) -> str | None:
    try:
        stored = msgspec.json.decode(_text(codex_home(env) / "auth.json"), type=_Stored)
    except msgspec.DecodeError:
        return "keyring" if config.cli_auth_credentials_store in ("keyring", "auto") else None
    return "subscription" if stored.tokens else "API key (codex login)"


def _merged(low: object, high: object) -> object:
    if isinstance(low, dict) and isinstance(high, dict):
        return low | {key: _merged(low.get(key), value) for key, value in high.items()}
    return high


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace")
    except OSError:
        return ""
