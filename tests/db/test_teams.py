"""Copies, removals, and PostgreSQL as teams have it."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from inputs import capture, everything, rows, value

import profdb
from profdb.db import copying


def test_a_second_copy_brings_a_run_up_to_date(db, make_url, tmp_path):
    def ingest(into, rank, **more):
        into.ingest(capture(tmp_path / f"{rank}.json", rank=rank, world=4, **more), run="r")

    def copied():
        return [result.action for result in db.copy(there.address)]

    with profdb.connect(make_url("sqlite")) as there:
        ingest(db, 0)
        assert [copied(), copied()] == [["copied"], ["present"]]
        ingest(db, 1)
        ingest(db, 0, kernel_us=7)
        db.edit("r", labels={"k": "v"}, workload="w")
        assert copied() == ["updated"]
        assert everything(there) == everything(db)
        ingest(there, 3)
        db.prune(keep_last=0)
        assert copied() == ["present"]
        assert rows(there, "select distinct rank from v_slice order by 1") == [(0,), (1,), (3,)]


@pytest.fixture
def team(make_url):
    with profdb.connect(make_url("postgresql")) as db:
        yield db


def skip_ids(server, db, to):
    server.execute(f"SELECT setval('source_id_seq', {to})", db.address.rpartition("/")[2])


def partitions(db):
    return [
        name for (name,) in rows(db, "select relname::text from pg_class where relname ~ '^slice_p[0-9]+$' order by 1")
    ]


def test_a_copy_that_races_prune_has_its_events(team, server, lite, tmp_path, monkeypatch):
    team.ingest(capture(tmp_path / "t.json"))
    skip_ids(server, team, 1000)
    describe = copying._copy_description

    def prune_meanwhile(*arguments):
        assert team.prune(keep_last=0)
        return describe(*arguments)

    monkeypatch.setattr(copying, "_copy_description", prune_meanwhile)
    team.copy(lite.address)
    assert [value(db, "select count(*) from v_slice") for db in (team, lite)] == [0, 12]


def test_emptied_partitions_are_dropped_and_a_late_writer_makes_its_own_again(team, server, tmp_path):
    for job, next_id in enumerate((300, 600, 900)):
        team.ingest(capture(tmp_path / f"{job}.json", job=job))
        skip_ids(server, team, next_id)
    team.edit("1", pinned=True)
    team.prune(keep_last=0)
    assert partitions(team) == ["slice_p1"]
    team.delete("0")
    skip_ids(server, team, 610)
    team.ingest(tmp_path / "2.json")
    assert rows(team, "select run, count(*) from v_slice group by 1 order by 1") == [("1", 12), ("2", 12)]


@pytest.mark.parametrize("grant", ["GRANT ALL ON SCHEMA public TO {role}", "ALTER DATABASE {name} OWNER TO {role}"])
def test_members_of_the_owning_role_share_the_store(server, make_url, tmp_path, grant):
    name = make_url("postgresql", migrated=False).rpartition("/")[2]
    role, users = f"{name}_team", [f"{name}_{n}" for n in "ab"]
    server.execute(f"CREATE ROLE {role}; " + "".join(f"CREATE ROLE {user} LOGIN IN ROLE {role};" for user in users))
    server.execute(grant.format(role=role, name=name), name)
    for job, user in enumerate(users):
        with profdb.connect(server.url(name, user)) as db:
            assert db.ingest(capture(tmp_path / f"{job}.json", job=job)).ok
            skip_ids(server, db, 300 * (job + 1))
            assert db.prune(keep_last=0)
            assert rows(db, "select distinct tableowner::text from pg_tables where schemaname = 'public'") == [(role,)]


def test_first_ingests_at_once_under_a_strict_default_isolation(server, make_url, tmp_path):
    url = make_url("postgresql", migrated=False)
    server.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = 'serializable'")

    def ingest(rank):
        with profdb.connect(url) as db:
            db.ingest(capture(tmp_path / f"{rank}.json", rank=rank, world=6), run="r", jobs=1)
            return db.get("r").ranks_present

    with ThreadPoolExecutor(6) as pool:
        assert max(pool.map(ingest, range(6))) == 6


@pytest.fixture
def pooled(server, make_url, unavailable):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or unavailable(
        "PgBouncer is not installed"
    )
    name = make_url("postgresql", migrated=False).rpartition("/")[2]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text('"postgres" ""')
        settings = (
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = users"
        )
        databases = f"[databases]\n{name} = host=127.0.0.1 port={server.port}"
        Path(folder, "pool.ini").write_text(f"{databases}\n[pgbouncer]\n{settings}\npool_mode = transaction\n")
        with subprocess.Popen([program, "pool.ini"], cwd=folder, user=server.user, stderr=subprocess.DEVNULL) as pool:
            for _ in range(200):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"postgresql://postgres@127.0.0.1:{port}/{name}"
            pool.kill()


def test_behind_a_pool_in_transaction_mode(pooled, tmp_path):
    for job in range(2):
        for rank in range(8):
            capture(tmp_path / f"job{job}" / f"{rank}.json", job=job, rank=rank, world=8)
        with profdb.connect(pooled) as db:
            assert db.ingest(tmp_path / f"job{job}").ok
            assert db.sql("explain select * from v_run").rows
            assert {source.action for source in db.rebuild() if source.run == f"job{job}"} == {"rebuilt"}
            assert db.prune(keep_last=0)
