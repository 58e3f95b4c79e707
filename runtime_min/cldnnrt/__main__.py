from . import interrupts
from .cli import main

status = main()
interrupts.leave_if_interrupted()
raise SystemExit(status)
