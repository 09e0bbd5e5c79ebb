"""The progress bar."""

import threading
from typing import TYPE_CHECKING, Any

from tqdm import tqdm


class Bar(tqdm[Any] if TYPE_CHECKING else tqdm):  # type: ignore[misc]
    """Even a hidden bar of tqdm's own leaves a thread and a semaphore, and fixes multiprocessing's start method."""

    monitor_interval = 0


Bar.set_lock(threading.RLock())
