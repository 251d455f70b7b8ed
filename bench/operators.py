#!/usr/bin/env python3
"""Times each operator by itself beside onnxruntime on the CPU, and lists the slowest first.

Operators that only describe shapes, build constants, draw random numbers or hold subgraphs have no case.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import onnxruntime

import outpace
from operator_cases import Case, every_case

ROUNDS, SECONDS_IN_A_ROUND, SECONDS_TO_SETTLE = 3, 0.02, 0.03


def milliseconds(run: Callable[[], object]) -> float:
    time.sleep(SECONDS_TO_SETTLE)  # the other runtime's threads spin for a while
    run()
    times: list[float] = []
    while len(times) < 2 or sum(times) < SECONDS_IN_A_ROUND:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def fastest_of_each(ours: Callable[[], object], theirs: Callable[[], object]) -> tuple[float, float]:
    """In milliseconds, over rounds in which they take turns."""
    rounds = [(milliseconds(ours), milliseconds(theirs)) for _ in range(ROUNDS)]
    return min(first for first, _ in rounds), min(second for _, second in rounds)


def session_of(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options)


def measure(case: Case, threads: int) -> tuple[float, float]:
    model, feed = case.model().SerializeToString(), case.feed()
    session, engine = session_of(model, threads), outpace.compile(model, device="cpu", threads=threads)
    # With several threads, onnxruntime's ScatterND sometimes loses an update of a repeated index.
    for ours, theirs in zip(engine(**feed), session_of(model, 1).run(None, feed), strict=True):
        scale = np.abs(theirs, dtype=np.float64).mean()
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-3 * scale, err_msg=case.name)
    return fastest_of_each(lambda: engine(**feed), lambda: session.run(None, feed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TEXT", help="only the cases whose names hold one")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    cases = (
        case for case in every_case() if not options.names or any(text in case.name for text in options.names)
    )
    rows = [(case.name, *measure(case, options.threads)) for case in cases]
    print("| Case | Outpace, ms | onnxruntime, ms | Relative time |\n|---|---:|---:|---:|")
    for name, ours, theirs in sorted(rows, key=lambda row: row[2] / row[1]):
        print(f"| {name} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.2f}x |")
    mean = statistics.geometric_mean(ours / theirs for _, ours, theirs in rows)
    print(f"\nThe geometric mean of {len(rows)} cases is {mean:.2f}x.")


if __name__ == "__main__":
    main()
