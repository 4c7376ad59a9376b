"""Peak dense TFLOP/s, by the whole name that ``torch.cuda.get_device_name`` gives.

Sources: the figures are those that Lightning, Composer and torchtitan list. The half-precision figures of the A100,
H100 (SXM, PCIe and NVL), H200, L40S and B200 also agree with the tables of other public projects. None was checked
against the vendors' own sheets, whose headline figures are often the sparse ones, twice as high.

Names match whole, because a GB200, an RTX A1000 and a T400 are not a B200, an A100 and a T4.
"""

_A100: dict[str, float] = {"bf16": 312, "fp16": 312, "tf32": 156, "fp32": 19.5}
_H100_SXM: dict[str, float] = {"bf16": 989, "fp16": 989, "tf32": 495, "fp32": 67}

PEAK_TFLOPS: dict[str, dict[str, float]] = {
    **{f"Tesla V100-SXM2-{size}GB": {"fp16": 125, "fp32": 15.7} for size in (16, 32)},
    **{f"Tesla V100-PCIE-{size}GB": {"fp16": 112, "fp32": 14} for size in (16, 32)},
    "Tesla T4": {"fp16": 65, "fp32": 8.1},
    **{f"NVIDIA A100{model}": _A100 for model in ("-SXM4-40GB", "-SXM4-80GB", "-PCIE-40GB", " 80GB PCIe")},
    "NVIDIA L4": {"bf16": 121, "fp16": 121, "tf32": 60, "fp32": 30.3},
    "NVIDIA L40S": {"bf16": 362, "fp16": 362},
    "NVIDIA H100 80GB HBM3": _H100_SXM,
    "NVIDIA H200": _H100_SXM,
    "NVIDIA H100 PCIe": {"bf16": 756, "fp16": 756, "tf32": 378, "fp32": 51},
    "NVIDIA H100 NVL": {"bf16": 835, "fp16": 835},
    "NVIDIA B200": {"bf16": 2250, "fp16": 2250},
    # Each of an MI250X's two dies is a device of its own.
    "AMD Instinct MI250X": {"bf16": 191.5, "fp16": 191.5},
    "AMD Instinct MI300X": {"bf16": 1300, "fp16": 1300},
}
