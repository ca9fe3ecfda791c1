"""`make refresh`: execute the chapters whose committed notebooks are out of date.

A notebook holds the key of the run that made it, so the build starts from the committed ones.
"""

import os
import shutil
import sys
from pathlib import Path

from probebook_app.book import folder
from probebook_app.book.chapters import SOURCES, all_chapters
from probebook_app.cli import main

if __name__ == "__main__":
    out = Path(sys.argv[1])
    names = [f"notebooks/{chapter.name}.ipynb" for chapter in all_chapters()]
    with folder.claim(out):
        (out / "notebooks").mkdir(exist_ok=True)
        for name in names:
            if (SOURCES / name).exists() and not (out / name).exists():
                shutil.copyfile(SOURCES / name, out / name)
    os.environ.pop("PROBEBOOK_CACHE", None)
    status = main(["build", "--out", str(out)])
    if status:
        sys.exit(status)
    places = {name: name for name in names}
    for picture in ("pair-lines.png", "two-doubts.png"):  # The README shows these.
        places[f"results/{picture}"] = f"book/{picture}"
    for made, kept in places.items():
        content = (out / made).read_bytes()
        if not (SOURCES / kept).exists() or (SOURCES / kept).read_bytes() != content:
            (SOURCES / kept).write_bytes(content)
            print(f"Replaced {kept}")
