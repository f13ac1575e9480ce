from msgspec import json
from msgspec.structs import replace

from colonformer_trt.core.bundle import MANIFEST, Bundle
from colonformer_trt.core.files import sha256
from colonformer_trt.core.manifest import Manifest


def reseal(path, **changes):
    """Make a bundle's hashes fit its files again, as if it had been exported that way."""
    manifest = json.decode((path / MANIFEST).read_bytes(), type=Manifest)
    files = {file.name: sha256(file) for file in path.iterdir() if file.name != MANIFEST}
    return Bundle.write(path, replace(manifest, files=files, **changes))
