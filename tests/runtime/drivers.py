"""What a device of capability 9.0 reports, what a plan needs, and why both runtimes refuse it, if they do."""

from cldnnrt.format import Needs

NVIDIA = {"platform": "NVIDIA CUDA", "driver": "580.95.05", "extensions": "cl_nv_device_attribute_query"}
EMBEDDED = {"profile": "EMBEDDED_PROFILE", "extensions": "cl_khr_fp16"}
SM80, SM90 = Needs(compute_capability=(80, 999)), Needs(compute_capability=(90, 90))
CASES = [
    (NVIDIA, SM90, ""),
    (NVIDIA | {"platform": "Portable Computing Language"}, SM80, "not on NVIDIA's driver"),
    (NVIDIA | {"driver": "520.61.05"}, SM90, "driver 525 or later, has 520"),
    (NVIDIA | {"driver": "520.61.05"}, SM80, ""),
    (NVIDIA | {"driver": "470.256.02"}, SM80, "driver 495 or later, has 470"),
    (EMBEDDED, Needs(), "needs 64-bit integers"),
    (EMBEDDED | {"extensions": "cles_khr_int64"}, Needs(), ""),
]
