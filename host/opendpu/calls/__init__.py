"""The calls of a `Context`, a family to a file, and the arithmetic behind them."""
