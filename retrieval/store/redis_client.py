"""From a Redis URL to clients, and from Redis's errors to sentences."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from retrieval.errors import StoreError

_CONNECT_SECONDS = 5
# The rights that a user of Redis needs, as its access control list (ACL) spells them.
_TO_READ = "+@read +@connection"
_TO_WRITE = "+@write +eval"


def public_name(url: str) -> str:
    """The URL without its user, its password and its options, but for the number of the database."""
    address, _, options = re.sub(r"(?<=://)[^?]*@", "", url).partition("?")
    # The pattern finds a colon in the host that is followed by something other than a port.
    if re.search(r"://[^/]*:(?![0-9]*(/|$))[^]/]*(/|$)", address):  # A password with a bare `?` has been cut in two.
        return re.sub(r"(?<=://).*@", "", url).partition("?")[0]
    database = re.search(r"(?:^|&)(db=\d+)", options)
    return f"{address}?{database[1]}" if database else address


def client_for(url: str, seconds: float) -> Any:
    """A client that waits this long for an answer, unless the URL's options say otherwise."""
    settings: dict[str, Any] = {
        "socket_timeout": seconds,
        "socket_connect_timeout": min(seconds, _CONNECT_SECONDS),
        "protocol": 2,
        # One more try renews a connection that a restart has broken. A timeout is not waited for twice.
        "retry": Retry(NoBackoff(), 1, (redis.ConnectionError,)),
    }
    try:
        options: dict[str, Any] = dict(parse_url(url))
    except ValueError as error:
        option = re.search(r"Invalid value for '?\w+'?", str(error))  # Any other message may quote the password.
        cause = option[0] if option else "It is neither a file nor a URL such as redis://localhost:6379/0"
        raise StoreError(f"Cannot use the store at {public_name(url)}. {cause}.") from None
    settings |= options | {"decode_responses": True, "encoding": "utf-8"}
    pool: Any
    try:
        if "timeout" in options or "max_connections" in options:  # Threads then wait for a free connection.
            pool = redis.BlockingConnectionPool(**settings)
        else:  # Each thread may need a connection, and redis-py's own limit is an error at 100.
            pool = redis.ConnectionPool(max_connections=2**31, **settings)
        pool.connection_class(**pool.connection_kwargs)  # It checks the options, and does not connect.
    except (TypeError, ValueError, AttributeError, redis.RedisError) as error:
        tls = " Options for TLS need a URL that begins with rediss://." if "ssl_" in str(error) else ""
        raise StoreError(f"redis-py does not take the options of {public_name(url)}: {error}.{tls}") from None
    return redis.Redis(connection_pool=pool)


def run_script(client: Any, script: str, **arguments: object) -> Any:
    """Run a Lua `script` of `redis_scripts`. It gets no keys, a random token, and the `arguments` as JSON."""
    return client.eval(script, 0, secrets.token_hex(8), msgspec.json.encode(arguments))


@contextmanager
def explaining(name: str, verb: str, way_out: str = "") -> Iterator[None]:
    """Turn a failure to `verb` the store of this name into a `StoreError`, which ends with the `way_out`."""
    try:
        yield
    except (redis.RedisError, OSError) as error:
        cause = str(error).partition(" script: ")[0].rstrip(".")
        if _is_denied(error):
            cause = cause.rpartition("caused error: ")[2]
            way_out = (
                f" In Redis's ACL, a user needs `~polyrec:* {_TO_READ}` to answer queries, "
                f"and `{_TO_WRITE}` as well to write or to upgrade the store."
            )
        raise StoreError(f"Cannot {verb} the store at {name}: {cause:.200}.{way_out}") from None


def _is_denied(error: Exception) -> bool:
    """Whether Redis's ACL refused a command. Within a script, only the message of the error shows that."""
    in_script = re.search(r"user executing the script|ACL failure in script", str(error))
    return isinstance(error, redis.exceptions.NoPermissionError) or in_script is not None
