"""The same as ctrt-bench: python benchmarks/compare_engines.py bundles/L-fp16 bundles/L-int8"""

from colonformer_trt.cli.bench import main

if __name__ == "__main__":
    main()
