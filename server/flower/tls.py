"""The server's certificate while it runs: a renewed one is taken up without a restart."""

import ssl
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cryptography import x509

from fedspike.common.data.damage import stamp
from fedspike.common.formats.authority import as_pem, first_in, has_issued, mark
from fedspike.server.credentials.roster import CA_FILE, SERVER_FILE, SERVER_KEY_FILE


class Offer(NamedTuple):
    """A rotated authority, for the devices that still trust an earlier one."""

    mark: str
    pem: str  # the authority, and the links that lead to it


class Certificate:
    def __init__(self, credentials: Path) -> None:
        self._files = [credentials / name for name in (SERVER_FILE, SERVER_KEY_FILE, CA_FILE)]
        self._stamps: object = None
        self.offer: Offer | None = None

    def load_if_changed(self, context: ssl.SSLContext) -> bool:
        """Call it from the thread that makes the handshakes. True if it has taken the place of an earlier one."""
        if (stamps := [stamp(file) for file in self._files]) == self._stamps:
            return False
        certificate, key, _ = self._files
        try:
            chain = certificate.read_bytes()
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key)  # a failure spoils a context
            context.load_cert_chain(certificate, key)
        except OSError:  # such as a new key whose certificate is not written yet
            return False
        earlier, self._stamps, self.offer = self._stamps, stamps, self._offer(chain)
        return earlier is not None

    def _offer(self, chain: bytes) -> Offer | None:
        """Only of the authority that has issued what is served, since a device then trusts no other."""
        with suppress(OSError, ValueError):
            (own, *links), ca = x509.load_pem_x509_certificates(chain), first_in(self._files[2].read_bytes())
            if links and has_issued(ca, own):
                return Offer(mark(ca), as_pem(ca, *links).decode())
        return None
