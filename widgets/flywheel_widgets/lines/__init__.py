"""The one scrolling view that every pane is built on.

A view holds blocks, a block makes lines, and a line wraps into rows. Each step happens only for
what is on screen, so the cost of a frame does not depend on how much the view holds.
"""
