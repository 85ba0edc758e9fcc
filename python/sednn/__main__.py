"""The `sednn` command."""

import os
import signal
import sys

from sednn import _native, device


def main() -> int:
    # Python's handler would never run. It has none if SIGINT came as ignored.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    device.prefer_pip_libraries()
    return _native.run_command([os.fsencode(word) for word in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
