"""Signing a ledger's latest hash, so that truncation or a complete rewrite is detected."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec

from flywheel_core.model.entries import Entry
from flywheel_core.model.errors import StorageError
from flywheel_core.storage.home import private_dir, read_small, write_private


class Seal(msgspec.Struct, frozen=True):
    """An Ed25519 signature over a ledger's length and latest hash."""

    entries: int
    head: str
    public_key: str
    signature: str

    @property
    def fingerprint(self) -> str:
        """A short hash of the public key, for people to compare."""
        return fingerprint(self.public_key)

    def is_signed(self, session_id: str) -> bool:
        """Whether the signature is valid for this session."""
        try:
            signature = bytes.fromhex(self.signature)
        except ValueError:
            return False
        return is_signature(
            self.public_key, signature, _message(session_id, self.entries, self.head)
        )


def fingerprint(public_key: str) -> str:
    """Shorten a public key to a hash that people can compare."""
    return sha256(public_key.encode()).hexdigest()[:32]


def is_signature(public_key: str, signature: bytes, message: bytes) -> bool:
    """Whether the owner of this Ed25519 key, given in hexadecimal, signed the message."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True


class _KeyFile(msgspec.Struct, frozen=True):
    version: int
    private_key: str
    public_key: str


def sign(home: Path, session_id: str, head: Entry) -> Seal:
    """Seal a session's ledger at the entry `head`."""
    return sign_hash(home, session_id, head.seq, head.hash)


def sign_hash(home: Path, subject: str, entries: int, head: str) -> Seal:
    """Seal a hash with this home's key."""
    key, signature = sign_bytes(home, _message(subject, entries, head))
    return Seal(entries, head, key, signature.hex())


def sign_bytes(home: Path, message: bytes) -> tuple[str, bytes]:
    """Sign with this home's key, which is created on first use. Also returns the public key."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    stored = _read_key(home) or _make_key(home)
    key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(stored.private_key))
    return stored.public_key, key.sign(message)


def own_public_key(home: Path) -> str | None:
    stored = _read_key(home)
    return stored.public_key if stored else None


def _message(session_id: str, entries: int, head: str) -> bytes:
    return f"flywheel-seal/v1\n{session_id}\n{entries}\n{head}".encode()


def _read_key(home: Path) -> _KeyFile | None:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    path = home / "seal.key"
    try:
        stored = msgspec.json.decode(read_small(path), type=_KeyFile)
        key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(stored.private_key))
        # Otherwise each session that it sealed, or sealed again, would never verify.
        if key.public_key().public_bytes_raw().hex() != stored.public_key:
            raise ValueError("its public and private keys do not match")
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise StorageError(
            f"The key that seals sessions, {path}, cannot be read ({error}). Restore it, or remove "
            "it to make a new one; sessions sealed with the old key then open only with --fork."
        ) from None
    return stored


def _make_key(home: Path) -> _KeyFile:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    made = _KeyFile(1, key.private_bytes_raw().hex(), key.public_key().public_bytes_raw().hex())
    draft = private_dir(home) / f"seal.key.{os.urandom(4).hex()}"
    write_private(draft, msgspec.json.encode(made))
    # A link, unlike a rename, cannot replace the key that another first run has just made.
    with suppress(FileExistsError):
        os.link(draft, home / "seal.key")
    draft.unlink()
    return _read_key(home) or made
