"""A clock and an asynchronous device that advance only when told to."""

from torch import nn

from moduleprofiler.analyzers.timing.clocks import EventClock, HostClock


class Host:
    """Reading the clock takes time, as a hook does."""

    def __init__(self, read_cost_ms=0.0):
        now = [0]  # In a closure, where the profiler does not look for state to put back.

        def spend(ms):
            now[0] += round(ms * 1e6)

        def read():
            spend(read_cost_ms)
            return now[0]

        self.spend, self.read, self.peek_ms = spend, read, lambda: now[0] / 1e6

    def clock(self):
        return HostClock(self.read)


class Work(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def forward(self, x):
        self.action()
        return x + 1


class SimulatedCuda:
    """Kernels queue on a stream and run behind the host. It is as strict as torch.cuda about events."""

    def __init__(self, host, devices):
        self.host, self.devices = host, devices
        self.busy_until = dict.fromkeys(devices, 0.0)
        self.synchronisations = self.events_made = 0

    def clock(self):
        return EventClock(self.devices, self, self.host.read)

    def launch(self, device, ms, after=None):
        start = max(self.host.peek_ms(), self.busy_until[device], self.busy_until[after or device])
        self.busy_until[device] = start + ms

    def current_stream(self, device):
        return device

    def synchronize(self, device):
        self.synchronisations += 1
        self.host.spend(max(self.busy_until[device] - self.host.peek_ms(), 0))

    def Event(self, enable_timing=False):
        self.events_made += 1
        return SimulatedEvent(self, enable_timing)


class SimulatedEvent:
    def __init__(self, cuda, enable_timing):
        self.cuda, self.enable_timing, self.device, self.moment = cuda, enable_timing, None, None

    def record(self, stream):
        if self.device not in (None, stream):
            raise RuntimeError("an event is bound to the device on which it was first recorded")
        self.device, self.moment = stream, max(self.cuda.host.peek_ms(), self.cuda.busy_until[stream])

    def elapsed_time(self, other):
        if not (self.enable_timing and other.enable_timing) or None in (self.moment, other.moment):
            raise ValueError("both events must be recorded, with enable_timing=True")
        if self.device != other.device:
            raise RuntimeError("the events are on different devices")
        if max(self.moment, other.moment) > self.cuda.host.peek_ms() + 1e-6:
            raise RuntimeError("both events must be completed")
        return other.moment - self.moment
