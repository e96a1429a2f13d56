"""The benchmarks measure faceshard beside a peer. docs/performance.md gives the commands and figures."""
