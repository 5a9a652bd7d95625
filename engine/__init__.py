"""The loop, `Agent`, `Runs`, the model client, the stores and replay."""
