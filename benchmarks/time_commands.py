"""Whole commands: python benchmarks/time_commands.py benchmarks/results/commands.json"""

from colonformer_trt.bench.commands import measure_commands
from colonformer_trt.cli.app import run

if __name__ == "__main__":
    run(measure_commands)
