"""A certificate authority's succession: the old one signs the key of the new, in a certificate that we call a link."""

import hashlib

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

MOST_LINKS = 20


def mark(certificate: x509.Certificate) -> str:
    """Names its key, so an authority and the link to it have the same."""
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(key).hexdigest()[:32]


def first_in(pem: str | bytes) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem.encode() if isinstance(pem, str) else pem)


def as_pem(*certificates: x509.Certificate) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def has_issued(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def successor(trusted: x509.Certificate, offer: str) -> x509.Certificate | None:
    """The authority that an offer begins with, if the links after it, newest first, lead there from the trusted one.

    So only who holds the authority's key can name the next. The server's own key is not enough.
    """
    try:
        new, *links = x509.load_pem_x509_certificates(offer.encode())
        vouched = [trusted]
        for link in reversed(links[:MOST_LINKS]):
            if _is_authority(link) and any(has_issued(known, link) for known in vouched):
                vouched.append(link)
        is_vouched = mark(new) in map(mark, vouched[1:])
        return new if is_vouched and _is_authority(new) and has_issued(new, new) else None
    except (ValueError, x509.ExtensionNotFound, UnsupportedAlgorithm):
        return None


def _is_authority(certificate: x509.Certificate) -> bool:
    return certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
