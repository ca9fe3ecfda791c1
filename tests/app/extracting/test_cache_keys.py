"""An edit discards the cached model passes that depend on it, and no others."""

import runpy
from pathlib import Path

import pytest

from probebook import disk
from probebook_app.extracting import shards
from probebook_app.steering import true_false


def source_digests():
    """The part of each key that stands for the source, as a new process would take it."""
    return {
        "shards": runpy.run_path(shards.__file__)["_SOURCE_DIGEST"],
        "answers": runpy.run_path(true_false.__file__)["SOURCE_DIGEST"],
    }


@pytest.mark.parametrize(
    ("edited", "discarded"),
    [
        ("lib/probebook/extraction/states.py", {"shards", "answers"}),
        ("app/probebook_app/extracting/pair_pass.py", {"shards", "answers"}),
        ("app/probebook_app/extracting/job_model.py", {"shards", "answers"}),
        ("lib/probebook/steering/hooks.py", {"answers"}),
        ("app/probebook_app/extracting/jobs.py", {"shards"}),
        ("app/probebook_app/steering/true_false.py", {"answers"}),
        ("lib/probebook/probes/losses.py", set()),
        ("app/probebook_app/chapter/display.py", set()),
    ],
)
def test_an_edit_discards_only_what_depends_on_it(edited, discarded, monkeypatch):
    path = Path(__file__).parents[3] / edited
    before, unedited = source_digests(), disk.file_digest
    monkeypatch.setattr(
        disk, "file_digest", lambda file: "edited" if file.samefile(path) else unedited(file)
    )
    after = source_digests()
    assert {name for name in before if before[name] != after[name]} == discarded
