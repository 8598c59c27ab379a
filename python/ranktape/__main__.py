"""The `ranktape` that pip installs: it turns into the native command, which lies in the package."""

import os
import signal
import sys

IN_WHEEL = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_built", "bin", "ranktape")


def main() -> None:
    # The job must not inherit what Python did at its start: it ignores these, and may set LC_CTYPE.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
        environment = {name: value for name, equals, value in entries if name and equals}
        os.execve(IN_WHEEL, [IN_WHEEL, *sys.argv[1:]], environment)
    except OSError as error:
        sys.stderr.write(
            f"ranktape: cannot run {IN_WHEEL}: {error.strerror}; install ranktape again, "
            "without --editable (in a checkout, ./dev setup does that job)\n"
        )
        sys.exit(2)


if __name__ == "__main__":
    main()
