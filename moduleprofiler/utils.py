"""The two helper functions of moduleprofiler 0.0.4, under the name that its scripts import."""


def _frames_per_second(sample_rate: int, frame_size: int, hop_size: int | None) -> float:
    return (sample_rate - frame_size) / (frame_size if hop_size is None else hop_size) + 1


def ops_to_flops(ops_per_frame: int, sample_rate: int, frame_size: int, hop_size: int | None = None) -> float:
    """Operations per second of audio. The hop defaults to the frame."""
    return _frames_per_second(sample_rate, frame_size, hop_size) * ops_per_frame


def realtime_factor(
    inference_time: float, sample_rate: int, frame_size: int, hop_size: int | None = None, inverse: bool = False
) -> float:
    """Seconds of audio per second of processing, given milliseconds per frame. Above 1 is faster than real time."""
    factor = 1000 / (_frames_per_second(sample_rate, frame_size, hop_size) * inference_time)
    return 1 / factor if inverse else factor
