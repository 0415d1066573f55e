"""As much of S3 as reading takes, on the loopback address: listings, heads and ranges of a folder's files."""

import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

_CHANGED = "<LastModified>2024-01-01T00:00:00.000Z</LastModified><ETag>0</ETag>"


def _listing(bucket, prefix="", delimiter="", **_):
    keys = sorted(file.relative_to(bucket).as_posix() for file in bucket.rglob("*") if file.is_file())
    entries = {}
    for key in (key for key in keys if key.startswith(prefix)):
        if delimiter and delimiter in key[len(prefix) :]:
            folder = escape(key[: key.index(delimiter, len(prefix)) + 1])
            entries[folder] = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
        else:
            size = (bucket / key).stat().st_size
            entries[key] = f"<Contents><Key>{escape(key)}</Key><Size>{size}</Size>{_CHANGED}</Contents>"
    counts = f"<KeyCount>{len(entries)}</KeyCount><IsTruncated>false</IsTruncated>"
    return f"<ListBucketResult>{counts}{''.join(entries.values())}</ListBucketResult>".encode()


class Handler(BaseHTTPRequestHandler):
    """The buckets are the folders in its server's `root`."""

    def do_GET(self):
        url, status, headers = urlsplit(self.path), 200, {"ETag": "0"}
        path = self.server.root / unquote(url.path).strip("/")
        if path.parent == self.server.root and path.is_dir():
            body = _listing(path, **dict(parse_qsl(url.query)))
        elif path.is_file():
            body, headers["Last-Modified"] = path.read_bytes(), "Mon, 01 Jan 2024 00:00:00 GMT"
        else:
            status, body = 404, b"<Error><Code>NoSuchKey</Code></Error>"
        if status == 200 and (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            places = range(len(body))
            places = (
                places[int(asked[1]) : int(asked[2] or len(body)) + 1]
                if asked[1]
                else places[-int(asked[2]) :]
            )
            headers["Content-Range"] = f"bytes {places[0]}-{places[-1]}/{len(body)}"
            status, body = 206, body[places.start : places.stop]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
