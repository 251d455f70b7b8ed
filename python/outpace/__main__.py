"""The `outpace` command, which the library holds."""

import os
import signal
import sys

from . import _core


def main() -> int:
    # Python's handlers would not run until the command had finished.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("OUTPACE_PYTHON", sys.executable)  # for --against
    return _core.command_line([os.fsencode(argument) for argument in sys.argv])


if __name__ == "__main__":
    sys.argv[0] = "outpace"
    sys.exit(main())
