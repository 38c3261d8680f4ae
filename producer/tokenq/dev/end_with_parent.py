"""Given `PARENT_PID SIGNAL COMMAND...`, becomes a command that cannot outlive its parent.

Linux sends it the signal however the parent ends, SIGKILL included; 0 is none. This is a program
because the parent has threads, and so may run no Python between fork and exec.
"""

import ctypes
import os
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    parent, signum, *command = sys.argv[1:]
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(int(signum)))
    if os.getppid() == int(parent):  # or it has ended already
        os.execvp(command[0], command)
