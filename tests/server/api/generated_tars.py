"""Teaches schemathesis to make an upload's body: any bytes, or a tar with any names."""

import gzip
import io
import tarfile

import schemathesis
from hypothesis import strategies as st


def tar_of(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


TARS = st.dictionaries(st.text() | st.text("ab./"), st.binary(), max_size=4).map(tar_of)
schemathesis.openapi.media_type("application/x-tar", st.binary() | TARS | TARS.map(gzip.compress))
