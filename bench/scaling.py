"""How the CPU time of building and simplifying grows from chains of 10,000 nodes to chains of 100,000."""

import argparse
import resource
import subprocess
import tempfile
from pathlib import Path

import onnx

from chains import LINKS, chain_of

LENGTHS = (10_000, 100_000)
STACK_BYTES = 512 << 10
COMMANDS = {
    "build": "build chain.onnx -o chain.engine --device cpu --no-cache",
    "h100": "inspect chain.onnx --plan --target h100 --precision fp16",
    "simplify": "simplify chain.onnx -o simple.onnx",
}


def cpu_seconds(command: list[str], folder: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        command,
        cwd=folder,
        check=True,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES)),
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chains", nargs="*", default=list(LINKS), help="by default, all of chains.py")
    parser.add_argument("--program", type=Path, default=Path("build/bin/outpace"))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    options = parser.parse_args()

    print(f"| Chain | {' | '.join(options.commands)} |\n|---|{'---|' * len(options.commands)}")
    for name in options.chains:
        times: dict[str, list[float]] = {command: [] for command in options.commands}
        with tempfile.TemporaryDirectory() as folder:
            for length in LENGTHS:
                onnx.save(chain_of(LINKS[name], length), Path(folder, "chain.onnx"))
                for command, seconds in times.items():
                    seconds.append(
                        cpu_seconds([options.program.resolve(), *COMMANDS[command].split()], folder)
                    )
        cells = [f"{short:.2f} s, {long:.2f} s: {long / short:.1f}x" for short, long in times.values()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
