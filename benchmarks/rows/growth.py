"""The same call as rules, past calls and files pile up."""

import os
import sqlite3
from contextlib import closing

from benchmarks.bench import MB, TEN_RULES
from benchmarks.client import Agent, expect
from benchmarks.timing import Contender, in_turns, timed

_SLOWDOWN = 1.25
_RULE_SHAPES = (
    ("allow", "Bash(tool{}:*)"),
    ("allow", "Bash(npm run task{} *)"),
    ("allow", "Bash(make target{})"),
    ("allow", "WebFetch(domain:docs{}.test)"),
    ("ask", "Bash(git push remote{}:*)"),
    ("ask", "Edit(./deploy{}/**)"),
    ("deny", "Bash(* --danger{} *)"),
    # Starts with the measured command's first word, so that indexing on that word cannot skip it.
    ("deny", "Bash(echo secret{}:*)"),
    ("deny", "Read(./private{}/**)"),
)
_WILDCARD_DENIALS = ["Read(**/*.pem)", "Read(**/.env*)", "Read(**/secrets/**)", "Edit(**/*.lock)"]


def rules(bench, result):
    """1,000 rules against 10."""
    many = {effect: list(listed) for effect, listed in TEN_RULES.items()}
    for number in range(990):
        effect, shape = _RULE_SHAPES[number % len(_RULE_SHAPES)]
        many[effect].append(shape.format(number))
    few, lots = bench.agent(bench.gateway()), bench.agent(bench.gateway(rules=many))
    _compare(bench, result, ("10 rules", few.echo), ("1,000 rules", lots.echo))


def history(bench, result):
    """A million past calls and their events, against none."""
    count, used = bench.size(1_000_000, 10_000), bench.gateway()
    model_call = bench.agent(used).echo()
    expect(used.stop(), 0)
    database = used.state_dir / "callgate.db"
    _copy_call(database, model_call, count)
    result.figures["database, MB"] = database.stat().st_size / MB
    result.figures["start of the gateway, s"] = timed(used.start)[0] / 1000
    empty, full = bench.agent(bench.gateway()), bench.agent(used)
    _compare(bench, result, ("no past calls", empty.echo), (f"{count:,} past calls", full.echo))


def workspace(bench, result):
    """A workspace of 100,000 files against an empty one, both under wildcard denials."""
    count = bench.size(100_000, 2_000)
    denying = TEN_RULES | {"deny": TEN_RULES["deny"] + _WILDCARD_DENIALS}
    large = bench.prepare(rules=denying)
    for number in range(count // 20):
        folder = large.workspace / f"package{number // 50}" / f"module{number % 50}"
        folder.mkdir(parents=True)
        for file in range(20):
            (folder / f"file{file}.py").touch()
    for package in large.workspace.iterdir():
        (package / "key.pem").write_text("secret")
    full, empty = Agent(bench.connect(large.start())), bench.agent(bench.gateway(rules=denying))
    result.figures["first call, with the first copy, ms"] = timed(full.echo)[0]
    boundary = large.agent.get(f"/v1/sessions/{full.id}").json()["boundary"]
    expect(sum(path.endswith("/key.pem") for path in boundary["masked"]), count // 1000)
    # The denied files are absent from the copy, and all the others are in it.
    expect(int(full.bash("find . -type f | wc -l")), count)
    _compare(bench, result, ("no files", empty.echo), (f"{count:,} files", full.echo))


def _compare(bench, result, small, large):
    contenders = [Contender(name, act, bench.size(50, 10)) for name, act in (small, large)]
    result.timings = in_turns(contenders, bench.size(10, 2))
    result.hold_ratio(large[0], small[0], "at most", _SLOWDOWN)


def _copy_call(database, call_id, count):
    """Clones one call in SQL, since real calls would take hours. Their events do not verify."""
    ids = {"session_id": "printf('ses_%030x', n / 100)"}
    copy_id = "printf('call_%030x', n)"
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -300000"
        )
        for table, id_column, changed in (
            ("calls", "id", {"key": "lower(hex(randomblob(18)))"}),
            ("events", "call_id", {"writer": "-1", "seq": "n * 100 + seq"}),
        ):
            values = {**ids, id_column: copy_id, **changed}
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
            columns = ", ".join(values.get(name, f'"{name}"') for name in names)
            connection.execute(
                f"CREATE TEMP TABLE model_{table} AS SELECT * FROM {table} WHERE {id_column} = ?",
                [call_id],
            )
            connection.execute(
                "WITH RECURSIVE numbers(n) AS"
                " (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"
                f" INSERT INTO {table} SELECT {columns} FROM numbers CROSS JOIN model_{table}",
                [count],
            )
            [(copied,)] = connection.execute(
                f"SELECT count(DISTINCT {id_column}) > ? FROM {table}", [count]
            )
            expect(copied, True)
        connection.execute("PRAGMA journal_mode = WAL")
    # Otherwise the kernel would still be writing the file out while calls are timed.
    with database.open("rb") as file:
        os.fsync(file)
