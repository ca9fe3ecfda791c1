"""Where the recordings came from, for the Status page."""

import pandas as pd

from probebook import recorded
from probebook.book import markup
from probebook.store.tensorfile import ACTIVATIONS, EMBEDDINGS


def recordings() -> str:
    """A table of files for each environment that recorded some."""
    headers = [ACTIVATIONS.header(recording.path) for recording in recorded.RECORDINGS]
    headers += [EMBEDDINGS.header(recorded.FOLDER / n) for n in (recorded.SCENES, recorded.FASHION)]
    tables: dict[str, list[tuple[str, ...]]] = {}
    for about in headers:
        libraries = " and ".join(f"{n} {about['versions'][n]}" for n in ("torch", "transformers"))
        how = "Computed in {dtype} on {device}, from the seed {seed}".format(**about)
        too_long = "{too_long} of {examined}".format(**about) if "examined" in about else ""
        row = (about["model"], about["revision"][:7], about["data"], about["origin"], too_long)
        tables.setdefault(f"{how}, with {libraries}.", []).append(row)
    columns = ["model", "revision", "data", "origin", "too long"]
    return "\n\n".join(
        markup.paragraph(how, "legend above")
        + markup.frame_html(pd.DataFrame(rows, columns=columns))
        for how, rows in tables.items()
    )
