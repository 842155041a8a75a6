"""Measures Tenon against llama.cpp. docs/dev/benchmarks.md gives the method."""
