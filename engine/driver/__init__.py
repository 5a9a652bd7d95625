"""Driving a run: the loop, what it plans, and the two ports through which it reaches the model and the tools."""
