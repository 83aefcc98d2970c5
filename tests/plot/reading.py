"""What a picture shows, read back from its artists."""

import numpy as np


def points(ax, collection=0):
    return np.asarray(ax.collections[collection].get_offsets())


def in_order(rows):
    return rows[np.lexsort(rows.T)]


def legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def tick_texts(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def line(ax, name):
    """The line behind a legend's entry: entries are in the order of drawing."""
    return ax.lines[legend_texts(ax).index(name)]
