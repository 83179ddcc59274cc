from ..cli.calling import folder, run, saved  # noqa: F401
