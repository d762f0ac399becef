"""The `einsmith` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would wait for the command to end.
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # -P keeps a module in the working folder from standing in for this one.
    return _native.run_command_line([sys.executable, "-P", "-m", "einsmith"], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
