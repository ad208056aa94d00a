from inert import safe_open as safe_open
from inert.tensorflow import *  # noqa: F403
