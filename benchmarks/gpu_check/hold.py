"""Hold up a stream with a kernel that spins, to see what the host and other streams do meanwhile.

Stream capture would not serve: CuPy refuses to capture cuBLAS and cuSOLVER, waiting or not.
"""

import sys

import cupy
import cupyx
import numpy as np

SOURCE = r"""
__device__ long long nanoseconds() {
  long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

extern "C" __global__ void hold(volatile long long* flags, long long ticket, long long patience) {
  const long long start = nanoseconds();
  while (flags[0] < ticket) {
    if (nanoseconds() - start > patience) {
      flags[1] = ticket;
      __threadfence_system();
      return;
    }
  }
}
"""
#: The flags hold the last ticket that the host released, and the last whose kernel gave up.
RELEASED, EXPIRED = 0, 1
_PATIENCE_NANOSECONDS = 500_000_000
#: A full queue, of about a thousand launches, would block the host too. So a hold is short.
_LINES_FOR_A_HOLD = 200


class Hold:
    """Holds up `stream`, which must be current and must not be ordered with the default one."""

    def __init__(self, stream):
        self._stream, self._kernel = stream, cupy.RawKernel(SOURCE, "hold")
        self._flags = cupyx.zeros_pinned(2, np.int64)  # the host and the device both see them
        self._ticket = 0

    def _renew(self):
        """Hold up all work that is queued from now on, and release the earlier work."""
        self._ticket += 1
        numbers = np.int64(self._ticket), np.int64(_PATIENCE_NANOSECONDS)
        self._kernel((1,), (1,), (np.uint64(self._flags.ctypes.data), *numbers))
        self._flags[RELEASED] = self._ticket - 1

    def _release(self):
        self._flags[RELEASED] = self._ticket
        self._stream.synchronize()

    def _first_wait(self, call):
        """A wait can end only when the kernel gives up, so look for that after each line."""
        before, lines, last, found = self._ticket, 0, None, None

        def trace(frame, event, _):
            nonlocal lines, last, found
            if found is None and self._flags[EXPIRED] > before:
                found = last
                self._flags[RELEASED] = self._ticket
            if found is not None:
                return None
            running = frame.f_back if event == "return" else frame
            last = running.f_code.co_filename, running.f_lineno
            if (lines := lines + 1) % _LINES_FOR_A_HOLD == 0:
                self._renew()
            return trace

        self._renew()
        tracing = sys.gettrace()
        sys.settrace(trace)
        try:
            (lambda: call())()  # so that there is a frame to trace, whatever `call` is
        finally:
            sys.settrace(tracing)
            self._release()
        return found and f"{'/'.join(found[0].split('/')[-3:])}:{found[1]}"

    def where_it_waits(self, call):
        """Return the line at which ``call()`` waits for the device, or None if it does not."""
        call()  # compiling and loading a kernel may wait
        # So may a pool of memory that has to grow, and the host may stall. A true wait recurs.
        return self._first_wait(call) and self._first_wait(call)

    def stays_on_stream(self, function, arrays):
        """Tell whether ``function(*arrays)``, which must not wait, is ordered on the stream.

        It is given zeros, which the stream replaces by the arguments only after the hold. Work on
        any other stream runs at once, and so on the zeros.
        """
        expected = [x.get() for x in function(*arrays)]
        late = [cupy.zeros(x.shape, x.dtype) for x in arrays]
        function(*late)  # so that no right answer lingers in the memory pool
        cupy.cuda.Stream.null.synchronize()
        self._renew()
        try:
            for target, source in zip(late, arrays, strict=True):
                target.data.copy_from_device_async(source.data, source.nbytes)
            found = function(*late)
            cupy.cuda.Stream.null.synchronize()
        finally:
            self._release()
        # Atomic sums may differ in their last bits.
        pairs = zip(found, expected, strict=True)
        return all(np.allclose(x.get(), y, 1e-4, 1e-5, equal_nan=True) for x, y in pairs)
