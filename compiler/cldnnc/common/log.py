"""Where the compiler says what it decides."""

import logging

log = logging.getLogger("cldnnc")
