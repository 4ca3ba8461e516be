"""Takes a long walk, and prints its progress. Run it in the folder `tests`."""

import argparse
import gc
import sys
import time
import traceback
from collections import Counter

from support.state_machine.simulated_clinic import simulation
from support.state_machine.walk import STEPS_PER_CLINIC, walk_one_clinic

_CLINICS_PER_LINE = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS_PER_CLINIC)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first clinic; the others count up from it")
    parser.add_argument("--failures", type=int, default=1, help="stop after this many clinics have failed")
    arguments = parser.parse_args()
    taken, failed, seed, started = Counter(), [], arguments.seed, time.process_time()

    def report():
        milliseconds = 1000 * (time.process_time() - started) / max(taken.total(), 1)
        print(
            f"{taken.total()} steps passed, {milliseconds:.1f} ms each; next seed {seed}; failed {failed}", flush=True
        )

    with simulation():
        gc.freeze()  # the libraries' objects are never garbage
        gc.set_threshold(20_000)
        while taken.total() < arguments.steps and len(failed) < arguments.failures:
            try:
                taken += walk_one_clinic(seed)
            except Exception:
                traceback.print_exc(limit=-4, file=sys.stdout)
                failed.append(seed)
            seed += 1
            if (seed - arguments.seed) % _CLINICS_PER_LINE == 0:
                report()
    print(", ".join(f"{name} {count}" for name, count in taken.most_common()))
    report()
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
