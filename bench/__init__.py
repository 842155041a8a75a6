"""Measures Tenon against llama.cpp. docs/performance.md gives the method."""
