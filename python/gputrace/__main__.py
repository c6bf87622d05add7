"""`python -m gputrace`, for where the scripts folder is not on the path."""

import os
import sys

from gputrace._binary import binary

os.execv(binary(), ["gputrace", *sys.argv[1:]])
