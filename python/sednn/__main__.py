"""The `sednn` command."""

import os
import signal
import sys

from sednn import _native, device


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would never run.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    device.prefer_pip_libraries()
    return _native.run_command([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
