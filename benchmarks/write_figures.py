"""Rewrite the figures in docs/benchmarks.md from the JSON in results/."""

from pathlib import Path

from colonformer_trt.bench.figures import write_figures

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    write_figures(here.parent / "docs" / "benchmarks.md", here / "results")
