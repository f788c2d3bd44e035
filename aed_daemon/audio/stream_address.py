"""The address of a network stream. Any part of it after the host may be a credential."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from aed_daemon.errors import ConfigurationError

RAW_SCHEMES = "udp", "tcp"
SCHEMES = "rtsp", "rtsps", "rtp", *RAW_SCHEMES


@dataclass(frozen=True)
class StreamAddress:
    url: str = field(repr=False)
    scheme: str  # or "sdp", for a file that describes an RTP stream
    host: str
    name: str  # for messages

    @classmethod
    def parse(cls, url: str) -> StreamAddress:
        """Raises ConfigurationError, which does not repeat `url`."""
        url = url.strip()
        if "://" not in url and url.lower().endswith(".sdp"):
            return cls(url, "sdp", "", url)
        try:
            parts = urlsplit(url)
            scheme, host, port = parts.scheme, parts.hostname, parts.port
        except ValueError:
            scheme, host, port = "", None, None
        # After an unescaped `/` or `#` in a password, the user's name would pass for the host.
        is_ambiguous = "@" in url and scheme in SCHEMES and "@" not in parts.netloc
        if scheme not in SCHEMES or not host or is_ambiguous or not (port or "rtsp" in scheme):
            raise ConfigurationError(
                "the input must be rtsp://HOST/PATH, rtp://HOST:PORT, udp://HOST:PORT,"
                " tcp://HOST:PORT or an .sdp file; percent-encode special characters in a password"
            )
        name = f"{scheme}://{parts.netloc.rpartition('@')[2]}"
        return cls(scheme + url[len(scheme) :], scheme, host, name)

    @property
    def may_hold_credentials(self) -> bool:
        return self.url.rstrip("/") != self.name
