"""`python -m ranktape.native [PIECE...]` builds what is missing, and prints a line for each piece.

The status is 0 if all are ready, and else 1.
"""

import sys

from . import Unavailable, build, piece_names


def main(names: list[str]) -> int:
    status = 0
    for name in names or piece_names():
        try:
            print(f"{name}: ready: {build(name)}", flush=True)
        except Unavailable as error:
            print(f"{name}: unavailable: {error}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
