"""The `aed` command. Each command imports what it needs when it runs, so `--help` stays quick."""

import os

# The matrices are small: BLAS threads would only spin on the robot's other cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
