"""The parts of the benchmark. Run it with dev/bench.py."""
