"""A memory over HTTP, with a web page."""

import socket

from srcis.classifier import Classifier
from srcis.errors import SettingsError, missing_extra
from srcis.progress import log

try:
    import python_multipart  # noqa: F401
    import uvicorn

    from srcis.server.app import application
    from srcis.server.guard import Access
except ImportError as error:
    raise missing_extra("`serve`", "serve") from error

__all__ = ["Access", "application", "serve"]


def serve(classifier: Classifier, host: str, port: int, token: str | None, names: list[str]) -> None:
    """Runs until it is interrupted."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        access = Access.of(str(address[0]), token, [host, *names])
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        raise SettingsError(
            f"Can't listen on {host}, port {port}: {error.strerror}. Check --host and --port."
        ) from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        app = application(classifier, access)
        shown = f"[{host}]" if ":" in host else host
        log.warning(f"Serving {classifier.path} at http://{shown}:{listener.getsockname()[1]}/ until Ctrl-C.")
        config = uvicorn.Config(app, log_level="warning", server_header=False, proxy_headers=False, ws="none")
        uvicorn.Server(config).run([listener])
