"""Graphs, estimator settings and plans. Nothing here touches an array."""
