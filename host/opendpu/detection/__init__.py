"""Finds objects in pictures, with a program that holds its heads."""

THRESHOLD = 0.25
OVERLAP = 0.45
MOST_BOXES = 100
