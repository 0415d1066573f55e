"""Small files as instruments and spreadsheets write them, made without the code that reads them."""

import io
import zipfile
from datetime import date, datetime, time, timedelta

import numpy as np
import xlsxwriter

_FORMATS = {datetime: "yyyy-mm-dd hh:mm", date: "dd/mm/yyyy", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
_TYPES = {"f4": "F", "f8": "D"}


def fcs(channels, keywords=(), *, version="3.1", end=0, padding=b"", more=False, order="<"):
    """`channels` has arrays under "detector" or "detector:marker". `end` is added to the last offset."""
    arrays = [np.asarray(values, getattr(values, "dtype", "f4")) for values in channels.values()]
    data = np.rec.fromarrays([array.astype(array.dtype.newbyteorder(order)) for array in arrays]).tobytes()
    kinds = [_TYPES.get(array.dtype.str[1:], "I") for array in arrays]
    text = {"$PAR": len(arrays), "$TOT": len(arrays[0]), "$DATATYPE": kinds[0]}
    text["$BYTEORD"] = "1,2,3,4" if order == "<" else "4,3,2,1"
    text |= {} if version == "3.2" else {"$MODE": "L"}
    for n, (name, array, kind) in enumerate(zip(channels, arrays, kinds, strict=True), 1):
        detector, colon, marker = name.partition(":")
        text |= {f"$P{n}N": detector, f"$P{n}B": 8 * array.itemsize, f"$P{n}E": "0,0", f"$P{n}R": 1024}
        text |= {f"$P{n}S": marker} if colon else {}
        text |= {f"$P{n}DATATYPE": kind} if kind != kinds[0] else {}
    first, last = 2048, 2048 + len(data + padding) - 1
    text |= {"$BEGINDATA": first, "$ENDDATA": last + end, "$NEXTDATA": (last + 1) * more, **dict(keywords)}
    segment = (
        "/" + "".join(f"{key}/{str(value).replace('/', '//')}/" for key, value in text.items())
    ).encode()
    header = f"FCS{version}    " + "".join(f"{n:8}" for n in (58, 57 + len(segment), first, last + end, 0, 0))
    return (header.encode() + segment).ljust(first) + data + padding


def xlsx(rows, *, merged=(), errors=(), from_1904=False):
    """`merged` has ranges such as "A2:A3", and `errors` pairs such as ("B2", "#SPILL!")."""
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"date_1904": from_1904}) as book:
        page = book.add_worksheet()
        for cells in merged:
            page.merge_range(cells, "")
        for i, row in enumerate(rows):
            for j, cell in enumerate(row):
                page.write(i, j, cell, book.add_format({"num_format": _FORMATS.get(type(cell), "General")}))
        for cell, _ in errors:
            page.write_formula(cell, "=X()", None, "#NULL!")
    with zipfile.ZipFile(stream) as old, zipfile.ZipFile(edited := io.BytesIO(), "w") as new:
        for name in old.namelist():
            content = old.read(name)
            for _, error in errors:  # XlsxWriter does not know the newer errors.
                content = content.replace(b"#NULL!", error.encode(), 1)
            new.writestr(name, content)
    return edited.getvalue()
