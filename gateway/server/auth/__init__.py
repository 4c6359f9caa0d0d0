"""Bearer tokens and the principals behind them."""
