"""The checks: pure functions of the evidence, so that `verify` can make them again. `table.py` lists them."""
