"""The speed-ups behind `fidelity="fast"`. They drop work whose result nothing reads."""
