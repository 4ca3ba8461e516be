"""The settings for receiving images over a network, and for sending results."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ocupipe.config.folders import Camera
from ocupipe.errors import UsageError
from ocupipe.model.settings import ConfigPath, Settings, as_list, refuse

if TYPE_CHECKING:
    import ssl


def _ae_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise ValueError(f"{title!r} is not an AE title, which has 1 to 16 ASCII characters, and no backslash")
    return title.strip()


AeTitle = Annotated[str, AfterValidator(_ae_title)]
Port = Annotated[int, Field(ge=1, le=65535)]
_Pipelines = Annotated[tuple[str, ...], BeforeValidator(as_list), Field(min_length=1)]


class Secret(Settings):
    """Where a password, token or private address is kept. It is read for each use, so it can be changed."""

    env: str | None = None
    file: ConfigPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_literal_secret(cls, given: Any) -> Any:
        if not isinstance(given, Secret) and not (isinstance(given, dict) and sum(map(bool, given.values())) == 1):
            raise ValueError("a secret does not belong in the config; write {env: VARIABLE} or {file: PATH}")
        return given

    def read(self) -> str:
        """Return the secret, or raise UsageError if it is missing or empty."""
        where = f"the file {self.file}" if self.file else f"the environment variable {self.env}"
        try:
            text = self.file.read_text("utf-8-sig") if self.file else os.environ.get(self.env or "", "")
        except (OSError, UnicodeError) as error:
            raise UsageError(f"{where} cannot be read: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
        if not text.strip():
            raise UsageError(f"{where} is empty")
        return text.strip()


class Tls(Settings):
    """PEM files: our own `certificate` and its `key`, and the authority, `ca`, that the other side's must come from."""

    certificate: ConfigPath | None = None
    key: ConfigPath | None = None
    ca: ConfigPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_true(cls, given: Any) -> Any:
        return {} if str(given).lower() in ("true", "yes", "on") else given

    def context(self, *, server: bool = False) -> ssl.SSLContext:
        """A client always checks the server's certificate and name. A server checks the client's if there is a `ca`."""
        import ssl

        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if server else ssl.create_default_context(cafile=self.ca)
            context.minimum_version = ssl.TLSVersion.TLSv1_2
            if server and self.ca:
                context.load_verify_locations(self.ca)
                context.verify_mode = ssl.CERT_REQUIRED
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")  # else it would ask at the terminal
        except OSError as error:
            files = ", ".join(map(str, filter(None, (self.certificate, self.key, self.ca))))
            cause = "give PEM, and a key without a password" if isinstance(error, ssl.SSLError) else error.strerror
            raise UsageError(f"the TLS files {files} cannot be used: {cause}") from None
        return context


def caller_name(title: str) -> str:
    """Return the name of a caller in the database."""
    return f"dicom:{title}"


def _accept_camera_name(given: Any) -> Any:
    return {"camera": given} if given is None or isinstance(given, str) else given


class Receiver(Settings):
    """A DICOM receiver, as under `receivers` in the config."""

    callers: dict[AeTitle, Annotated[Camera, BeforeValidator(_accept_camera_name)]] = Field(min_length=1)
    host: str = Field(default="127.0.0.1", min_length=1)
    port: Port = 11112
    ae_title: AeTitle = "OCUPIPE"
    pipeline: _Pipelines = ("auto",)
    tls: Tls | None = None
    associations: int = Field(default=10, ge=1)
    idle_seconds: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _tls_needs_a_certificate(self) -> Self:
        if self.tls and not self.tls.certificate:
            refuse(("tls",), "a receiver needs its own certificate: {certificate: FILE, key: FILE}")
        return self

    def cameras(self) -> dict[str, Camera]:
        """Return each caller's settings by its AE title, with the receiver's defaults filled in."""
        cameras = {}
        for title, each in self.callers.items():
            pipeline = each.pipeline if "pipeline" in each.model_fields_set else self.pipeline
            cameras[title] = each.model_copy(update={"camera": each.camera or title, "pipeline": pipeline})
        return cameras


class OutputEntry(BaseModel):
    """An item of `outputs`. Its other keys are the parameters of the plugin that it names."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False, defer_build=True)

    use: str
    name: str | None = Field(default=None, pattern=r"^\w[\w.-]*$")
    when: Literal["signed", "measured"] = "signed"
    quiet_seconds: float = Field(default=3, ge=0, le=3600)
    decisions: Annotated[tuple[str, ...], BeforeValidator(as_list), Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _decisions_need_a_signature(self) -> Self:
        if self.decisions and self.when == "measured":
            refuse(("decisions",), "a visit has no decision until it is signed; remove `when: measured`")
        return self

    @property
    def parameters(self) -> dict[str, Any]:
        """The keys that are passed to the output's plugin."""
        return dict(self.model_extra or {})
