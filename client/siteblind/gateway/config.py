"""The gateway's config file."""

import base64
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydicom.datadict import tag_for_keyword

from siteblind._util.documents import Document
from siteblind._util.listening import LOOPBACK, is_loopback, require_protection
from siteblind._util.tls import Tls
from siteblind.errors import SiteblindError
from siteblind.gateway.ports import GATEWAY_METRICS_PORT
from siteblind.slides.dicom.oauth import ClientCredentials
from siteblind.slides.dicom.web_client import DicomWeb
from siteblind.triton.server_pool import host_and_port

DEFAULT_MODEL = "default"
type ObjectKind = Literal["picture", "heatmap", "report"]


class Peer(NamedTuple):
    ae_title: AeTitle
    host: str
    port: int


def _peer(text: object) -> tuple[str, str, int]:
    title, _, address = str(text).rpartition("@")
    if not title:
        raise ValueError("give it as AET@HOST:PORT")
    return title, *host_and_port(address)


def _keyword(name: str) -> str:
    if tag_for_keyword(name) is None:
        raise ValueError(f"{name} is no DICOM keyword")
    return name


def _beside_the_file(path: Path, about: ValidationInfo) -> Path:
    return Path((about.context or {}).get("folder", ""), path.expanduser()).absolute()


AeTitle = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -\[\]-~]{1,16}$")]
Name = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]{1,64}$")]
Port = Annotated[int, Field(gt=0, lt=65536)]
Place = Annotated[Path, AfterValidator(_beside_the_file)]
Days = Annotated[float, Field(ge=0, allow_inf_nan=True)]
Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class TlsFiles(Document):
    ca: Place | None = None
    cert: Place | None = None
    key: Place | None = None

    @property
    def files(self) -> Tls:
        return Tls(self.ca, self.cert, self.key)


class Listener(Document):
    ae_title: AeTitle = "SITEBLIND"
    host: str = LOOPBACK
    port: Port | None = None
    tls: TlsFiles | None = None
    insecure: bool = False


class OAuth(Document):
    token_url: HttpUrl
    client_id: str
    client_secret_env: str
    scope: str | None = None
    ca: Place | None = None

    @model_validator(mode="after")
    def _is_protected(self) -> Self:
        if self.token_url.scheme != "https" and not is_loopback(self.token_url.host or ""):
            raise ValueError("`token_url` must be https, as it is sent the secret")
        return self


class Pacs(Document):
    """A PACS is where slides come from, and where their results go back to."""

    dicom: Annotated[Peer, BeforeValidator(_peer)] | None = None
    dicom_tls: TlsFiles | None = None
    senders: list[AeTitle] = Field(default_factory=list)
    url: HttpUrl | None = None
    url_ca: Place | None = None
    token_env: str | None = None
    username: str | None = None
    password_env: str | None = None
    oauth: OAuth | None = None
    retrieve: Literal["move", "get"] | None = None
    """Without a `url`, slides are fetched this way: by default with C-MOVE if the gateway has a port, or else C-GET."""
    commitment: bool = True
    poll_s: PositiveFloat | None = None
    study_days: PositiveInt | None = None
    objects: set[ObjectKind] = Field(default={"picture", "heatmap", "report"})

    @model_validator(mode="after")
    def _is_reachable(self) -> Self:
        if not (self.dicom or self.url):
            raise ValueError("give `dicom` or `url`")
        if not self.objects & {"report", "picture"}:
            raise ValueError("`objects` needs the report or the picture, as a heatmap cannot tell of a failure")
        if self.url and (self.url.username or self.url.password or self.url.query):
            raise ValueError("keep secrets out of `url`, and name their variables in `token_env` or `password_env`")
        logins = (self.username, self.token_env, self.oauth)
        if bool(self.username) != bool(self.password_env) or sum(map(bool, logins)) > 1:
            raise ValueError("give `token_env`, or `oauth`, or `username` with `password_env`")
        return self

    @property
    def ae_titles(self) -> list[str]:
        return [*([self.dicom.ae_title] if self.dicom else []), *self.senders]

    def web(self) -> DicomWeb:
        if not self.url:
            raise SiteblindError("That PACS has no DICOMweb `url` in the config; add one.")
        if oauth := self.oauth:
            client = (str(oauth.token_url), oauth.client_id, _secret(oauth.client_secret_env), oauth.scope, oauth.ca)
            return DicomWeb(str(self.url), ClientCredentials(*client), self.url_ca)
        if self.password_env:
            login = base64.b64encode(f"{self.username}:{_secret(self.password_env)}".encode()).decode()
            return DicomWeb(str(self.url), f"Basic {login}", self.url_ca)
        return DicomWeb(str(self.url), self.token_env and f"Bearer {_secret(self.token_env)}", self.url_ca)


class Model(Document):
    """Without `servers`, the gateway starts a Triton on `folder`, or on the starter model."""

    servers: Texts = Field(default_factory=list)
    tls: TlsFiles | None = None
    folder: Place | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.servers and self.folder) or (self.tls and not self.servers):
            raise ValueError("give `servers`, perhaps with `tls`, or `folder`")
        return self


class Rule(Document):
    model: Name
    site: Name | None = None
    sender: Texts | None = None
    stain: Texts | None = None
    specimen: Texts | None = None
    attributes: dict[Annotated[str, AfterValidator(_keyword)], Texts] = Field(default_factory=dict)


class Intake(Document):
    quiet_s: NonNegativeFloat = 3
    patience_s: NonNegativeFloat = 600
    min_free_gb: NonNegativeFloat = 5
    crashes: PositiveInt = 10
    tries: PositiveInt = 12


class Retention(Document):
    unscored_days: Days = 7
    results_days: Days = 365


class Monitoring(Document):
    host: str = LOOPBACK
    port: Port = GATEWAY_METRICS_PORT


class Config(Document):
    format_version: Literal[1] = 1
    state: Place
    dicom: Listener = Listener()
    pacs: dict[Name, Pacs] = Field(min_length=1)
    models: dict[Name, Model] = Field(default={DEFAULT_MODEL: Model()}, min_length=1)
    rules: list[Rule] = Field(default_factory=list)
    intake: Intake = Intake()
    retention: Retention = Retention()
    monitoring: Monitoring = Monitoring()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if unknown := {rule.model for rule in self.rules} - self.models.keys():
            raise ValueError(f"a rule names the model {min(unknown)}, which is not under `models`")
        if len(self.models) > 1 and not self.rules:
            raise ValueError("several models need `rules` to choose between them")
        titles = [title for pacs in self.pacs.values() for title in set(pacs.ae_titles)]
        if len(set(titles)) < len(titles):
            raise ValueError("an AE title may belong to one PACS only")
        if self.dicom.port and not titles:
            raise ValueError("a DICOM port needs a PACS with `dicom` or `senders`, whose slides to accept")
        if not self.dicom.port and any(pacs.retrieve == "move" for pacs in self.pacs.values()):
            raise ValueError("C-MOVE needs a DICOM port to send to")
        return self

    def require_way_in(self) -> None:
        if self.dicom.port:
            require_protection(self.dicom.host, self.dicom.tls.files if self.dicom.tls else None, self.dicom.insecure)
        elif not any(pacs.url or pacs.poll_s for pacs in self.pacs.values()):
            raise SiteblindError(
                "No slide could reach this gateway; give `dicom_port=`, or a PACS with `url` or `poll_s`."
            )

    @property
    def pacs_of_sender(self) -> dict[str, str]:
        return {title: name for name, pacs in self.pacs.items() for title in pacs.ae_titles}


def read_settings(file: Path | None) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SiteblindError(f"{file} is not TOML in UTF-8 ({error}); correct it.") from error


def checked_config(settings: dict[str, Any], file: Path | None) -> Config:
    """Validate the settings. Relative paths in them start at the file's folder."""
    if "state" not in settings or "pacs" not in settings:
        raise SiteblindError("Give `state=` and `send_to=`, or a `config=` file with `state` and a `pacs`.")
    try:
        return Config.model_validate(settings, context={"folder": file.parent if file else ""})
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        cause = "no such key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
        raise SiteblindError(f"{file or 'An option'} is not valid: {key + ': ' if key else ''}{cause}.") from None


def _secret(variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise SiteblindError(f"The config names the environment variable {variable}, which is empty; set it.")
    return value
