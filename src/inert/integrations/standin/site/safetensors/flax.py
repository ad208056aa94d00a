from inert import safe_open as safe_open
from inert.flax import *  # noqa: F403
