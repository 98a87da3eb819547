"""Who may call the service."""

import hashlib
import hmac
import os
import re
from dataclasses import dataclass
from typing import Literal, Self

from starlette.exceptions import HTTPException

from retrieval.errors import ServerError

READ_KEY = "POLYREC_READ_KEY"
WRITE_KEY = "POLYREC_WRITE_KEY"
Right = Literal["read", "write"]

_LOOPBACK = re.compile(rb"(localhost\.?|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Keys:
    """The keys that may `read`, and those that may `write` as well.

    Each is kept as its digest. Those are all of one length, so the time of a comparison tells nothing.
    """

    read: tuple[bytes, ...]
    write: tuple[bytes, ...]

    @classmethod
    def of_environment(cls) -> Self:
        """The keys that $POLYREC_READ_KEY and $POLYREC_WRITE_KEY list."""
        keys = cls(read=_digests(READ_KEY), write=_digests(WRITE_KEY))
        if set(keys.read) & set(keys.write):
            raise ServerError(f"${READ_KEY} and ${WRITE_KEY} share a key, so that its readers could write. Change one.")
        return keys

    def check(self, right: Right, authorization: bytes) -> None:
        """Refuse a request unless its `authorization` header gives it this `right`."""
        if right == "read" and not self.read:
            return
        if right == "write" and not self.write:
            raise HTTPException(403, f"Writes are off. Start the service with ${WRITE_KEY} set.")
        scheme, _, key = authorization.partition(b" ")
        is_bearer = scheme.lower() == b"bearer"
        digest = hashlib.sha256(key.strip()).digest() if is_bearer else b""
        may_read = _is_among(digest, self.read)
        may_write = _is_among(digest, self.write)
        if may_write or (may_read and right == "read"):
            return
        if may_read:
            raise HTTPException(403, "This key only reads. Send the write key.")
        problem = "The key is wrong" if authorization else "There is no key"
        raise HTTPException(
            401, f"{problem}. Send the {right} key as `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"}
        )

    def check_host(self, host: bytes) -> None:
        """Without a read key, refuse a `host` header that does not name this machine.

        Any site can point a name of its own at 127.0.0.1, and then read from it through a visitor's browser.
        """
        if not self.read and not _LOOPBACK.fullmatch(host):
            raise HTTPException(403, f"Without ${READ_KEY}, the service answers only as localhost or 127.0.0.1.")


def _is_among(digest: bytes, digests: tuple[bytes, ...]) -> bool:
    """Whether a `digest` is among the `digests`. All are compared, so that the time does not tell which matched."""
    matches = [hmac.compare_digest(digest, known) for known in digests]
    return any(matches)


def _digests(variable: str) -> tuple[bytes, ...]:
    keys = os.environ.get(variable, "").replace(",", " ").split()
    if not all(key.isascii() and key.isprintable() for key in keys):
        raise ServerError(f"${variable} has a character that cannot be sent in a header. Use ASCII.")
    return tuple(hashlib.sha256(key.encode()).digest() for key in keys)
