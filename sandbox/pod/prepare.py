"""Creates folders in a volume claim. Left to the kubelet, they would be owned by root."""

import os
import sys
from contextlib import suppress

if sys.hexversion < 0x3090000:
    sys.exit("the sandbox needs Python 3.9 or later")
for folder in sys.argv[1:]:
    os.makedirs(folder, exist_ok=True)
    with suppress(PermissionError):  # Another user created the folder.
        os.chmod(folder, os.stat(folder).st_mode & 0o777 | 0o700)
