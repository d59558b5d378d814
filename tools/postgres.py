"""A throw-away PostgreSQL server from the installed binaries, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg


def find_binaries():
    """The folder with initdb and pg_ctl, or None."""
    on_path = shutil.which("initdb")
    installed = [*Path("/usr/lib/postgresql").glob("*/bin"), *Path("/usr").glob("pgsql-*/bin")]
    folders = [Path(on_path).resolve().parent] if on_path else sorted(installed, reverse=True)
    return next((folder for folder in folders if (folder / "pg_ctl").exists()), None)


class Server:
    def __init__(self, *, durable=False):
        self.binaries = find_binaries()
        self.durable = durable
        self.folder = Path(tempfile.mkdtemp(prefix="profdb-postgres-"))
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        # A collation other than C, as teams have, so that tests notice a sort that depends on it.
        common = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "--locale=C"]
        if self._run("initdb", *common, "--locale-provider=icu", "--icu-locale=en-US", check=False).returncode:
            self._run("initdb", *common)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        settings = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        settings += "" if self.durable else " -c fsync=off -c full_page_writes=off"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-w", "-o", settings, "start")

    def stop(self):
        """As abruptly as a crash."""
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "stop", check=False)

    def url(self, database="postgres", user="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            connection.execute(statement)

    def create_database(self, template="template1"):
        name = f"db_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _run(self, program, *arguments, check=True):
        command = [self.binaries / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self.user, capture_output=True, text=True)
        if check and done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr or done.stdout}")
        return done
