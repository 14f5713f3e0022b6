"""The federation's certificate authority, the coordinator's certificate, and sites' keys."""

import ipaddress
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
    load_ssh_private_key,
    load_ssh_public_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fktke_flwr import limits
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import digest, read_small, write_atomically

_AUTHORITY_NAME = "fktke federation"
_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def create_authority(certificate: Path, key_file: Path) -> None:
    """Make a self-signed certificate authority."""
    key = _new_key(key_file, PrivateFormat.PKCS8)
    draft = (
        _draft(_AUTHORITY_NAME, key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    write_atomically(certificate, draft.sign(key, hashes.SHA384()).public_bytes(Encoding.PEM))


def issue_certificate(host: str, authority_key: Path, certificate: Path, key_file: Path) -> None:
    """Certify a new key for `host`, and for loopback, where the proxy meets the SuperLink."""
    signer = _private_key(authority_key)
    names = [_subject(name) for name in dict.fromkeys([host, "localhost", "127.0.0.1"])]
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    draft = (
        _draft("fktke coordinator", _new_key(key_file, PrivateFormat.PKCS8))
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(signed_by, critical=False)
    )
    write_atomically(certificate, draft.sign(signer, hashes.SHA384()).public_bytes(Encoding.PEM))


def create_site_key(key_file: Path, public_file: Path) -> None:
    """Make a key pair in the OpenSSH format that Flower reads."""
    public = _new_key(key_file, PrivateFormat.OpenSSH).public_key()
    write_atomically(public_file, _spelt(public).encode())


def read_public_key(path: Path) -> str:
    """Return a site's public key in its one spelling, or refuse the file."""
    content = read_small(path, limits.KEY_BYTES)
    if b"PRIVATE KEY" in content:
        raise FktkeError(f"{path} is a private key, which must stay at its site; give site.pub")
    try:
        return _spelt(load_ssh_public_key(content.strip()))
    except Exception as error:  # Each kind of key that is unknown raises its own error.
        raise FktkeError(
            f"{path} is not a site.pub that `fktke site init` made; ask for it again"
        ) from error


def key_in_certificate(certificate: str) -> str:
    """Return the public key of the federation's authority."""
    return _spelt(x509.load_pem_x509_certificate(certificate.encode()).public_key())


def sign(content: bytes, key_file: Path) -> bytes:
    """Return the signature of a site, or of the federation's authority."""
    return _private_key(key_file).sign(content, ec.ECDSA(hashes.SHA256()))


def is_signed(content: bytes, signature: bytes, public_key: str) -> bool:
    """Tell whether the holder of a key has signed exactly this."""
    with suppress(InvalidSignature, UnsupportedAlgorithm, ValueError):
        if isinstance(key := load_ssh_public_key(public_key.encode()), ec.EllipticCurvePublicKey):
            key.verify(signature, content, ec.ECDSA(hashes.SHA256()))
            return True
    return False


def fingerprint(public_key: str) -> str:
    """Return a digest of a public key, for two operators to compare."""
    return digest(public_key.split()[:2])


def require_private(key_file: Path) -> Path:
    """Refuse a key that others can read."""
    if key_file.stat().st_mode & 0o077:
        raise FktkeError(f"others can read the key {key_file}; run `chmod 600` on that file")
    return key_file


def _private_key(key_file: Path) -> ec.EllipticCurvePrivateKey:
    content = read_small(require_private(key_file), limits.KEY_BYTES)
    load = load_ssh_private_key if b"OPENSSH" in content else load_pem_private_key
    with suppress(ValueError):
        if isinstance(key := load(content, password=None), ec.EllipticCurvePrivateKey):
            return key
    raise FktkeError(f"{key_file} is not the key that `init` made; restore it from a backup")


def _spelt(key: object) -> str:
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("the key is of another kind")
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _new_key(path: Path, form: PrivateFormat) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    write_atomically(path, key.private_bytes(Encoding.PEM, form, NoEncryption()))
    return key


def _draft(name: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _AUTHORITY_NAME)]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_SKEW,
        not_valid_after=now + _LIFETIME,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _subject(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
