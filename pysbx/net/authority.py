"""The certificate authority of one sandbox. Its key is never written anywhere."""

import datetime
import warnings
from contextlib import suppress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID

from pysbx.policy.domains import address_of

_PEM = serialization.Encoding.PEM
_BEGINNING = b"-----BEGIN CERTIFICATE-----"
_LEEWAY, _LIFE = datetime.timedelta(days=1), datetime.timedelta(days=365)
_USES = ("digital_signature", "content_commitment", "key_encipherment", "data_encipherment")
_USES_OF_ALL_KINDS = (*_USES, "key_agreement", "crl_sign", "encipher_only", "decipher_only")


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._site_key = ec.generate_private_key(ec.SECP256R1())
        self._site_key_text = self._site_key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        # A name of its own, so that a sandbox inside this one does not take it for its own.
        self._name = _named(f"pysbx {x509.random_serial_number() % 2**32:08x}")
        usage = x509.KeyUsage(key_cert_sign=True, **dict.fromkeys(_USES_OF_ALL_KINDS, False))
        self.certificate = (
            self._builder(self._name, self._key.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .sign(self._key, hashes.SHA256())
        )
        # The library imports some of its parts on first use, which must precede the command.
        self.identity_for("example.org")

    def identity_for(self, host: str) -> bytes:
        """Return a certificate for one host and that certificate's own key, as PEM."""
        address = address_of(host)
        name = x509.IPAddress(address) if address else x509.DNSName(host)
        serving = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            self._builder(_named("pysbx proxy"), self._site_key.public_key())
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(serving, critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        return certificate.public_bytes(_PEM) + self._site_key_text

    def _builder(self, name: x509.Name, key: ec.EllipticCurvePublicKey) -> x509.CertificateBuilder:
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            self._name, name, key, x509.random_serial_number(), now - _LEEWAY, now + _LIFE
        )
        return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def certificates_in(text: bytes) -> list[x509.Certificate]:
    """Return the certificates of a PEM file, without its keys or those that cannot be read."""
    found = []
    with warnings.catch_warnings(action="ignore"):  # about the serial numbers of old authorities
        for block in text.split(_BEGINNING)[1:]:
            with suppress(ValueError, x509.InvalidVersion):
                found.append(x509.load_pem_x509_certificate(_BEGINNING + block))
    return found


def as_pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(_PEM) for each in certificates)


def as_java_store(certificates: list[x509.Certificate]) -> bytes:
    entries = [pkcs12.PKCS12Certificate(x, b"%d" % at) for at, x in enumerate(certificates)]
    return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())


def _named(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
