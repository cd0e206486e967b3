"""A private authority, and a certificate for localhost."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def private_authority():
    """In PEM: the authority's certificate, one that it has signed, and the key of that."""
    root, leaf = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    return (
        _certificate("authority", root, root, x509.BasicConstraints(True, None), signs_certificates),
        _certificate("host", leaf, root, x509.SubjectAlternativeName([x509.DNSName("localhost")])),
        leaf.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def _certificate(name, key, signing_key, *extensions):
    subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "authority"))
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    builder = builder.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()), False)
    for extension in extensions:
        builder = builder.add_extension(extension, True)
    return builder.sign(signing_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
