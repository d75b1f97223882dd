"""Certificates, for gRPC and for DICOM."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from siteblind.errors import SiteblindError


@dataclass(frozen=True)
class Tls:
    """The paths of PEM files: `ca` vouches for the other side, and `cert` and `key` are this side's own."""

    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    def client_context(self) -> ssl.SSLContext:
        if not self.ca:
            raise SiteblindError("TLS needs the certificate of the authority that signed the server's; give that CA.")
        return self._loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    def server_context(self) -> ssl.SSLContext:
        """With a `ca`, only clients that it signed are let in."""
        if not self.cert:
            raise SiteblindError("A server needs a certificate and its key for TLS; give both.")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED if self.ca else ssl.CERT_NONE
        return self._loaded(context)

    def _loaded(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if bool(self.cert) != bool(self.key):
            raise SiteblindError("A TLS certificate and its key go together; give both.")
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            files = ", ".join(str(path) for path in (self.ca, self.cert, self.key) if path)
            raise SiteblindError(
                f"Cannot load {files} ({error.strerror}); give PEM files, with an unencrypted key that fits."
            ) from error
        return context
