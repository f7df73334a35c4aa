"""`python -m srcis`, which is what launchers such as `torchrun` start."""

from srcis.cli import run

run()
