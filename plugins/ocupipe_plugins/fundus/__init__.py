"""Colour fundus photographs: the optic disc and cup. `registration` lists the plugins."""
