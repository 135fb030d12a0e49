"""Speed and memory benchmarks of a real server and its peers. See docs/operations/performance.md."""
