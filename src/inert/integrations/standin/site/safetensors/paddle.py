from inert import safe_open as safe_open
from inert.paddle import *  # noqa: F403
