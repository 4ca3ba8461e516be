"""A random walk through everything that can happen to a clinic, with the record's ten rules checked at each step.

`walk` takes the steps, on a `simulated_clinic` and on the plain models, which use none of ocupipe. The modules whose
names end in `_checks` compare the two. For a long run: python -m support.state_machine --steps 100000 --seed 1
"""
