"""Whether remote access is on. An administrator's policy beats the choice for this run, which beats the stored one."""

import os
import secrets
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from hostler.config import read_toml
from hostler.model.errors import Misuse, NotAllowed
from hostler.model.hosts import is_loopback
from hostler.store.tables import Switches

POLICY = "/etc/hostler/policy.toml"
POLICY_VARIABLE = "HOSTLER_POLICY"  # names one more such file, so it can only forbid more
RUN_VARIABLE = "HOSTLER_REMOTE"
CLEARTEXT = "cleartext"

_SCHEMES = {"ws": "ws", "http": "ws", "wss": "wss", "https": "wss"}


class Enrolment(Struct, frozen=True):
    """All that belongs to one relay. None of it is ever shown to another."""

    relay: str
    credential: str
    secret: str | None = None
    cleartext: bool = False
    page: str | None = None


class _Choice(Struct, frozen=True):
    on: bool = False
    relay: str | None = None


class _Policy(Struct, frozen=True, forbid_unknown_fields=True):
    remote: bool = True


class RemoteSwitch:
    def __init__(self, switches: Switches) -> None:
        self._switches = switches
        self._this_run: _Choice | None = None
        if given := os.environ.get(RUN_VARIABLE, "").strip().lower():
            self._this_run = replace(self._choice, on=given == "on")

    @property
    def on(self) -> bool:
        """The user's choice, whatever the policy says."""
        return self._choice.on and self.enrolment is not None

    @property
    def once(self) -> bool:
        return self._this_run is not None

    @property
    def enrolment(self) -> Enrolment | None:
        return self._enrolment_at(self._choice.relay)

    def turn_on(self, url: str | None, secret: str | None, page: str | None, *, once: bool) -> None:
        if why := forbidden():
            raise NotAllowed(why)
        if url is not None:
            relay, cleartext = _relay_url(url)
            known = self._enrolment_at(relay) or Enrolment(relay, secrets.token_urlsafe(32))
            enrolment = replace(known, cleartext=cleartext or (known.cleartext and secret is None))
        elif self.enrolment:
            enrolment = self.enrolment
        else:
            raise Misuse("No relay is known yet. Name one, as in `hostler remote on wss://relay.example.com`.")
        if secret is not None:
            enrolment = replace(enrolment, secret=secret or None)
        if page is not None:
            enrolment = replace(enrolment, page=_page_url(page) if page else None)
        _check_secret(enrolment)
        self._switches.set(f"relay {enrolment.relay}", enrolment)
        self._choose(_Choice(True, enrolment.relay), once)

    def turn_off(self, *, once: bool) -> None:
        self._choose(replace(self._choice, on=False), once)

    @property
    def _choice(self) -> _Choice:
        return self._this_run or self._switches.get("remote", _Choice) or _Choice()

    def _choose(self, choice: _Choice, once: bool) -> None:
        if not once:
            self._switches.set("remote", choice)
        self._this_run = choice if once else None

    def _enrolment_at(self, relay: str | None) -> Enrolment | None:
        return self._switches.get(f"relay {relay}", Enrolment) if relay else None


def policy_files() -> list[str]:
    return [*filter(None, (POLICY, os.environ.get(POLICY_VARIABLE)))]


def forbidden() -> str | None:
    """Why the policy forbids remote access, if it does. One that cannot be understood does."""
    for path in policy_files():
        try:
            if not msgspec.toml.decode(read_toml(path).lower(), type=_Policy).remote:
                return f"{path} forbids remote access. Ask this machine's administrator."
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, UnicodeError, RecursionError, msgspec.DecodeError) as error:
            return f"Cannot read the policy in {path}: {error}. Ask this machine's administrator to correct it."
    return None


def _relay_url(url: str) -> tuple[str, bool]:
    """One spelling for each relay, and whether the user accepts secrets in the clear."""
    parts = _split(url)
    if not parts or parts.scheme not in _SCHEMES or parts.fragment not in ("", CLEARTEXT):
        raise Misuse("That is not a relay's URL. Write it as wss://HOST or ws://HOST:PORT, with no password or query.")
    return f"{_SCHEMES[parts.scheme]}://{parts.netloc.lower()}{parts.path.rstrip('/')}", bool(parts.fragment)


def _page_url(url: str) -> str:
    parts = _split(url)
    if not parts or parts.fragment or not (parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(parts))):
        raise Misuse("Whoever can change the page can read your conversations. Give its URL as https://HOST/PATH.")
    return parts._replace(path=parts.path or "/").geturl()


def _split(url: str) -> SplitResult | None:
    url = url.strip()
    with suppress(ValueError):
        parts = urlsplit(url)
        plain = url.isprintable() and " " not in url and "@" not in parts.netloc and not parts.query
        if plain and parts.hostname and parts.port != 0:
            return parts
    return None


def _check_secret(enrolment: Enrolment) -> None:
    parts = urlsplit(enrolment.relay)
    if enrolment.secret and not (parts.scheme == "wss" or enrolment.cleartext or _is_loopback(parts)):
        raise Misuse(
            f"Anyone on the way to {enrolment.relay} could read the enrolment secret. Use wss://, "
            f"or on a network that you trust, end the URL with #{CLEARTEXT}."
        )


def _is_loopback(url: SplitResult) -> bool:
    return is_loopback(url.hostname or "")
