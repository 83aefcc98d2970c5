"""Time series: AR, ARIMA, order search, forecasts and diagnostics."""
