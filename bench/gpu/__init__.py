"""Measures Tenon on a GPU, beside cuBLASLt, vLLM and transformers. docs/dev/gpu-kit.md gives the method."""
