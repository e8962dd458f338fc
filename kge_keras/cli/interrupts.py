"""Makes sure that Ctrl-C is heard."""

import _thread
import signal
import threading
import traceback
from types import FrameType


def hear_interrupts() -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)


def _interrupt(_: int, frame: FrameType | None) -> None:
    # An exception in a destructor is dropped, and TensorFlow's take a while to free a graph.
    if not any(own.f_code.co_name == "__del__" for own, _ in traceback.walk_stack(frame)):
        raise KeyboardInterrupt
    threading.Timer(0.02, _thread.interrupt_main).start()
