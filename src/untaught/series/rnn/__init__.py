"""Forecasts by a recurrent network."""
