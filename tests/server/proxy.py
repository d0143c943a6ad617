"""nginx before some servers, each under a path of its own, and otherwise on its defaults."""

import socket
import subprocess
from contextlib import contextmanager

from serving import wait_for

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary}
    server {{
        listen 127.0.0.1:{port};
        if (-f {folder}/down) {{ return 502; }}
        {locations}
    }}
}}
"""
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def nginx(program, folder, paths):
    """Yields its URL. `paths` maps each path to a URL. A file `down` in `folder` makes a 502."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    locations = "".join(f"location {at} {{ proxy_pass {url}/; }}" for at, url in paths.items())
    temporary = "".join(f"{name}_temp_path {name};" for name in _TEMPORARY)
    config = _CONFIG.format(port=port, folder=folder, locations=locations, temporary=temporary)
    (folder / "nginx.conf").write_text(config)
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:  # It writes the file once it listens.
            wait_for(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
