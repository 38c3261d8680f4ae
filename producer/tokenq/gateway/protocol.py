"""HTTP/1.1, also for a client that offers to change to HTTP/2, as Java's and `curl --http2` do."""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class NoUpgrades(HttpToolsProtocol):
    """httptools takes the body of a request with `Upgrade` for the new protocol, and drops it.

    So such a request is read again without that header.
    """

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if not self._should_upgrade():  # CONNECT, which is refused
                    return
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                self.send_400_response("Invalid HTTP request received.")
                return

    def _should_upgrade(self) -> bool:
        """uvicorn starts no request for which this holds."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
        lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join(lines) + b"\r\n\r\n"
