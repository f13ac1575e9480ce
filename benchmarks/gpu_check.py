"""The GPU tests, suite and training step. It runs from a checkout, with nothing installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from colonformer_trt.cli.gpu_check import main

    main()
