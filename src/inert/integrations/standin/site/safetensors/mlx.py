from inert import safe_open as safe_open
from inert.mlx import *  # noqa: F403
