"""The hosts of the clouds that serve models. None is a wildcard, which would open every customer's storage too."""

import re
from contextlib import suppress
from pathlib import Path

from hostler.agents.base import Env

GOOGLE_LOGIN = ("https://oauth2.googleapis.com", "https://sts.googleapis.com", "https://iamcredentials.googleapis.com")
AZURE_LOGIN = ("https://login.microsoftonline.com",)

BEDROCK = ("https://bedrock-runtime.{}.amazonaws.com", "https://bedrock.{}.amazonaws.com")
MANTLE = ("https://bedrock-mantle.{}.api.aws",)
_AWS_LOGIN = ("https://sts.{}.amazonaws.com", "https://portal.sso.{}.amazonaws.com", "https://oidc.{}.amazonaws.com")


def aws_urls(env: Env, services: tuple[str, ...], region: object = None) -> list[str]:
    """Those of `services` and of the login, in each region that the user's settings name."""
    regions = [region, *(value for name, value in env.items() if re.search("AWS_(DEFAULT_)?REGION$", name))]
    with suppress(OSError):
        config = Path(env.get("AWS_CONFIG_FILE") or Path(env["HOME"], ".aws/config")).read_text("utf-8", "replace")
        regions += re.findall(r"^\s*(?:sso_)?region\s*=\s*([\w-]+)", config, re.MULTILINE)
    urls = [url.format(each) for each in (*filter(None, regions), "us-east-1") for url in (*services, *_AWS_LOGIN)]
    return [*urls, *(value for name, value in env.items() if name.startswith("AWS_ENDPOINT_URL"))]


def vertex_urls(*regions: object) -> list[str]:
    wide = {
        "global": "https://aiplatform.googleapis.com",
        **{area: f"https://aiplatform.{area}.rep.googleapis.com" for area in ("us", "eu")},
    }
    urls = [wide.get(str(region), f"https://{region}-aiplatform.googleapis.com") for region in regions if region]
    return [*urls, *GOOGLE_LOGIN]
