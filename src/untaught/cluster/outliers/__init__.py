"""Outliers: the rows that a model of the usual rows explains worst."""
