"""Name the kinds of file that hold no rows that we can read."""

import re
from collections.abc import Sequence

from probebook.errors import ProbebookError

_SAVE = "Save the rows as CSV, JSON Lines, Parquet or xlsx"
_ARRAYS = "arrays, not rows of text. `probebook compare` and `probebook fit` read activations"
# Patterns for a file's first bytes.
_KINDS = {
    rb"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook. Save it as plain .xlsx",
    rb"\x1f\x8b": "compressed with gzip. Unpack it",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "compressed with bzip2. Unpack it",
    rb"\xfd7zXZ\0|\x5d\0\0.[\0-\4]\xff": "compressed with xz. Unpack it",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it",
    rb"\x04\x22\x4d\x18": "compressed with LZ4. Unpack it",
    rb"7z\xbc\xaf|Rar!\x1a|PK\x05\x06|.{257}ustar(\0| {2}\0)": "an archive. Unpack it",
    rb"ARROW1\0|FEA1\0|\xff{4}..\0\0": f"a Feather or Arrow file. {_SAVE}",
    rb'.{4}\0{4}\{"': f"a safetensors file: {_ARRAYS}",
    rb"\x93NUMPY": f"an .npy file: {_ARRAYS} from an .npz",
    rb"\x80[\2-\5]": f"a pickle, which is never loaded. {_SAVE}",
    rb"\x89HDF": f"an HDF5 file. {_SAVE}",
    rb"SQLite format 3\0": f"an SQLite database. {_SAVE}",
    rb"%PDF-\d": f"a PDF. {_SAVE}",
    rb"version https://git-lfs": "only a Git LFS pointer. Fetch the data with `git lfs pull`",
}


def refuse_foreign(content: bytes) -> None:
    for start, what in _KINDS.items():
        if re.match(start, content, re.DOTALL):
            raise ProbebookError(f"it is {what}.")


def refuse_binary(content: bytes) -> None:
    """For bytes that did not decode: control characters say that no other encoding will help."""
    if re.search(rb"[\0-\x08]", content[:4096].rstrip(b"\0")):
        raise ProbebookError(f"it is not text, nor any format that is known here. {_SAVE}.")


def refuse_other_zip(members: Sequence[str]) -> None:
    """An .xlsx is one of many formats that are zip archives."""
    if "xl/workbook.bin" in members:
        what = "a binary .xlsb workbook. Save it as plain .xlsx"
    elif any(name.startswith("xl/") for name in members):
        return
    elif all(name.endswith(".npy") for name in members):
        what = f"an .npz file: {_ARRAYS}"
    elif any(name.endswith("/data.pkl") for name in members):
        what = f"a PyTorch file, which is never loaded. {_SAVE}"
    elif {"mimetype", "[Content_Types].xml"} & set(members):
        what = f"an office document, but no .xlsx workbook. {_SAVE}"
    else:
        what = f"a zip archive of {list(members[:3])}. Unpack it"
    raise ProbebookError(f"it is {what}.")
