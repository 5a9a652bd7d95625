"""Real PostgreSQL, PgBouncer and Temporal servers on loopback, for tests and benchmarks."""

import glob
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PASSWORD = "pw-that-must-stay-hidden"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def postgres_programs():
    found = shutil.which("pg_ctl") or max(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)
    return found and Path(found).parent


class Postgres:
    def __init__(self, fsync=True):
        self.fsync = fsync
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        # The server refuses to run as root.
        self.user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        (self.folder / "password").write_text(PASSWORD)
        self._run("initdb", "-D", "data", "-U", "test", "--pwfile=password", "-A", "password", "-E", "UTF8", "-N")
        self.start()

    def _run(self, program, *arguments):
        command = [postgres_programs() / program, *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = (
            f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories='' -c max_connections=200 -c fsync={self.fsync}"
        )
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    def stop(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def url(self, database="postgres"):
        return f"postgresql://test:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        import psycopg

        name = f"db_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)


def pgbouncer_program():
    return shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


class PgBouncer:
    def __init__(self, postgres, mode, size):
        self.postgres, self.port = postgres, free_port()
        settings = postgres.folder / f"pgbouncer-{self.port}.ini"
        users = postgres.folder / "users.txt"
        users.write_text(f'"test" "{PASSWORD}"')
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = plain\nauth_file = {users}\npool_mode = {mode}\ndefault_pool_size = {size}\n"
        )
        self.process = subprocess.Popen([pgbouncer_program(), "-q", settings], user=postgres.user)
        for _ in range(300):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.port)):
                    return
            time.sleep(0.02)
        raise RuntimeError("PgBouncer did not start")

    def url(self, direct_url):
        return direct_url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()


class Temporal:
    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen([*command, "--db-filename", self.folder / "temporal.db"], **quiet)
        for _ in range(300):
            ready = ["temporal", "operator", "namespace", "describe", "-n", "default", "--address", self.address]
            if subprocess.run(ready, **quiet).returncode == 0:
                return
            time.sleep(0.2)
        raise RuntimeError("Temporal did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)
