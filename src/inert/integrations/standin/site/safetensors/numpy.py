from inert import safe_open as safe_open
from inert.numpy import *  # noqa: F403
