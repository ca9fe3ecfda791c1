import json

import pytest


@pytest.fixture
def printed(run, tmp_path):
    """`printed(rows, *flags)` is what `probebook pairs` prints for these rows, or its refusal."""

    def call(rows, *flags, name="rows.jsonl"):
        text = rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / name).write_text(text, "utf-8")
        status, out, errors = run("pairs", "--data", tmp_path / name, *flags)
        if status:
            assert (out, errors.count("\n")) == ("", 1)
            return errors
        return [tuple(json.loads(line).values()) for line in out.splitlines()]

    return call
