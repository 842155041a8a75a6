"""The GPU kit's command. docs/dev/gpu-kit.md describes it."""
