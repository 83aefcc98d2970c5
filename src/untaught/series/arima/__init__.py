"""AR and ARIMA models."""
