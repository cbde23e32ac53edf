"""Copies the points of PostgreSQL's longest MLflow run to a file, or a file's into it: bare_copy.py out|in URI FILE."""

import sys

import psycopg2

_COLUMNS = "key, value, timestamp, step, is_nan"

if __name__ == "__main__":
    direction, uri, path = sys.argv[1:]
    with psycopg2.connect(uri.replace("+psycopg2", "")) as db, db.cursor() as cursor:
        cursor.execute("SELECT run_uuid FROM metrics GROUP BY run_uuid ORDER BY count(*) DESC LIMIT 1")
        (run,) = cursor.fetchone()
        if direction == "out":
            with open(path, "w") as file:
                cursor.copy_expert(f"COPY (SELECT {_COLUMNS} FROM metrics WHERE run_uuid = '{run}') TO STDOUT", file)
        else:
            cursor.execute(f"ALTER TABLE metrics ALTER run_uuid SET DEFAULT '{run}'")
            with open(path) as file:
                cursor.copy_expert(f"COPY metrics ({_COLUMNS}) FROM STDIN", file)
