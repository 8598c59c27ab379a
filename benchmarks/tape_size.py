"""The sealed bytes that each further collective of steady training adds, beside Flight Recorder's.

usage: tape_size.py RANKTAPE
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = Path(__file__).resolve().parent / "jobs" / "steady_training.py"
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "2000"}
STEPS = (50, 450)
WAYS = {"gloo": ["record"], "virtual GPUs": ["sim", "--gpus", "2", "--no-races"]}


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    environment = {**os.environ, **ENVIRONMENT}
    result = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return result.stdout


def measure(ranktape: str, way: list[str], steps: int) -> tuple[int, int, str]:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        printed = output_of(ranktape, *way, "-o", trace, "--", sys.executable, JOB, steps)
        calls = json.loads(output_of(ranktape, "check", trace, "--json"))["calls"]
        return sum(file.stat().st_size for file in trace.iterdir()), calls, printed


def main() -> None:
    for name, way in WAYS.items():
        (few_bytes, few_calls, _), (all_bytes, all_calls, printed) = (
            measure(sys.argv[1], way, steps) for steps in STEPS
        )
        added = (all_bytes - few_bytes) / (all_calls - few_calls)
        print(f"tape, {name}: {added:.1f} bytes a collective, of {all_calls - few_calls}")
        if printed:
            print(f"Flight Recorder's dump, {name}: {float(printed):.1f} bytes a collective")


if __name__ == "__main__":
    main()
