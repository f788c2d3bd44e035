"""Layout of the shared memory and the notification pipe of the capture process."""

import struct

SAMPLE_BYTES = 4
# Three 64-bit integers precede the ring. The capture process sets the count of samples written or
# being written. The daemon sets the energy gate's channel or NO_GATE, and the time.monotonic_ns()
# from which a block wakes it regardless of the gate.
WRITE_COUNT_INDEX, GATE_CHANNEL_INDEX, DEADLINE_INDEX, HEADER_BYTES = 0, 1, 2, 24
NO_GATE = -1
# Sent for each block: the write count, its time.monotonic_ns(), and whether it overflowed. The
# daemon polls another pipe, so these do not wake it.
BLOCK_NOTIFICATION = struct.Struct("qqq8x")
