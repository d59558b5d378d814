"""Compiles each `.proto` file into the descriptor set beside it, which is what the readers load: make generate."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def files() -> dict[Path, bytes]:
    compiled = {}
    for proto in sorted((ROOT / "ingest").rglob("*.proto")):
        with tempfile.NamedTemporaryFile() as output:
            protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={proto.parent}"]
            subprocess.run([*protoc, f"--descriptor_set_out={output.name}", proto.name], check=True)
            compiled[proto.with_suffix(".binpb")] = Path(output.name).read_bytes()
    return compiled


if __name__ == "__main__":
    for path, content in files().items():
        path.write_bytes(content)
