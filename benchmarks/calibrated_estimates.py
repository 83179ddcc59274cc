"""Calibrates this CPU, and compares estimates for 20 torchvision models with their measured latency.

    python benchmarks/calibrated_estimates.py [--batch 1] [--cpu-time]

Run it on an idle machine, or with --cpu-time.
Calibration times single operators, and never sees a model.
"""

import argparse
import os
import statistics
import time

import torch
import torchvision

import moduleprofiler as mp

MODELS = (
    *("alexnet", "vgg11", "googlenet", "inception_v3", "resnet18", "resnet50", "wide_resnet50_2", "densenet169"),
    *("mnasnet1_0", "mobilenet_v3_small", "efficientnet_b0", "efficientnet_v2_s", "shufflenet_v2_x1_0"),
    *("squeezenet1_1", "regnet_x_1_6gf", "regnet_y_400mf", "convnext_small", "swin_v2_t", "maxvit_t", "vit_b_16"),
)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="one thread, timed by its CPU time: for a busy machine")
    options = parser.parse_args()
    if options.cpu_time:
        torch.set_num_threads(1)
        time.perf_counter, time.perf_counter_ns = time.thread_time, time.thread_time_ns
    started = time.perf_counter()
    device = mp.calibrate("cpu")
    print(f"{device.name}: calibrated in {time.perf_counter() - started:.0f} s")
    errors, inside = [], 0
    for name in MODELS:
        extra = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        model = torchvision.models.get_model(name, **extra)
        report = mp.ModuleProfiler(iterations=5, progress=False).profile(model, torch.randn(options.batch, 3, 224, 224))
        estimate, measured = report.estimate(device), report.latency.median_ms
        errors.append(estimate.latency_ms / measured - 1)
        inside += estimate.low_ms <= measured <= estimate.high_ms
        print(f"{name:20} {estimate.latency_ms:8.1f} ms estimated {measured:8.1f} ms measured {errors[-1]:+6.0%}")
    sizes = sorted(map(abs, errors))
    print(
        f"Mean error {statistics.fmean(sizes):.1%}, median {statistics.median(sizes):.1%}, 18th of 20 {sizes[17]:.1%}"
    )
    print(f"{inside} of {len(MODELS)} in their range; load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
