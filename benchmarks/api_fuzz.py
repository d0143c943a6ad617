"""Run schemathesis on the OpenAPI document of a server that this script starts.

    python benchmarks/api_fuzz.py --minutes 10

Fails on a 5xx, a hang, a restart, or a reply that the document does not describe. Schemathesis
pins packages that other benchmarks use, so install it apart: `pipx install schemathesis`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from own_server import own_server, report_faults

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "unsupported_method",
)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--model", help="default: a tiny random one")
    parser.add_argument("--schemathesis", default="schemathesis", help="the command to run")
    args = parser.parse_args()

    hooks = {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("api_fuzz_hooks.py").resolve())}
    flags = ("--max-context=384", "--limit-sequences=4")  # So that each reply is short.
    with own_server(args.model, *flags) as server, tempfile.TemporaryDirectory() as folder:
        command = [
            *(args.schemathesis, "run", f"{server.url}/openapi.json"),
            f"--max-time={round(args.minutes * 60)}",
            f"--checks={','.join(CHECKS)}",
            "--phases=coverage,fuzzing",
            "--include-method=POST",
            "--request-timeout=120",
            "--max-redirects=0",
            "--suppress-health-check=all",
            "--continue-on-failure",
            "--no-shrink",
        ]
        status = subprocess.run(command, cwd=folder, env=os.environ | hooks).returncode
        for line in server.http.get("/metrics").text.splitlines():
            if line.startswith("handrail_requests_total"):
                print(line)
        return 1 if report_faults(server) else status


if __name__ == "__main__":
    sys.exit(main())
