"""Ten times the input: python benchmarks/measure_growth.py benchmarks/results/growth.json"""

from colonformer_trt.bench.growth import measure_growth
from colonformer_trt.cli.app import run

if __name__ == "__main__":
    run(measure_growth)
