"""The CPUs that tvm-ops compiles for."""

from dataclasses import dataclass, replace

KIB = 1024


@dataclass(frozen=True)
class Cpu:
    """The facts that size a schedule. Cache sizes are those of a typical core of the class."""

    name: str
    architecture: str  # As `uname -m` prints it.
    llvm_cpu: str
    features: tuple[str, ...]  # As /proc/cpuinfo spells them. An artifact checks for them before it runs.
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    llvm_features: tuple[str, ...] = ()
    cache_line: int = 64
    # A core that LLVM should order the instructions for, and all that it has beyond `llvm_cpu`.
    tuned_for: tuple[str, tuple[str, ...]] | None = None
    # Flags that the code does not need, but that tell the cores that it is made for from others that could run it.
    marks: tuple[str, ...] = ()
    has_spare_adders: bool = False  # Whether it adds two vectors in the cycle in which it does two multiply-adds.

    @property
    def lanes(self) -> int:
        """The 32-bit elements in a vector."""
        return self.vector_bytes // 4

    @property
    def has_fma(self) -> bool:
        return self.architecture == "aarch64" or "fma" in self.features

    @property
    def converts_float16(self) -> bool:
        return self.architecture == "aarch64" or "f16c" in self.features

    @property
    def multiplies_by_element(self) -> bool:
        """Whether a factor can be one lane of a register, with no broadcast."""
        return self.architecture == "aarch64"

    @property
    def triple(self) -> str:
        return f"{self.architecture}-linux-gnu"


_X86_64_V3 = ("sse4_2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "abm", "movbe")
_X86_64_V4 = (*_X86_64_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_VNNI = (*_X86_64_V4, "avx512_vnni")
_N1_EXTENSIONS = (
    *("v8.1a", "v8.2a", "aes", "sha2", "crc", "lse", "rdm", "rcpc"),
    *("dotprod", "fullfp16", "ras", "spe", "ssbs"),
)
# In llvm-mca's models, the order for a Neoverse N1 beats the generic one there, and suits smaller and larger cores.
_N1 = "neoverse-n1", _N1_EXTENSIONS
_NEON = Cpu("arm-neon", "aarch64", "generic", (), 16, 32, 32 * KIB, 512 * KIB, ("+neon",), tuned_for=_N1)
_AVX2 = Cpu("x86-avx2", "x86_64", "x86-64-v3", _X86_64_V3, 32, 16, 32 * KIB, 512 * KIB)
_AVX512_VNNI = Cpu("x86-avx512-vnni", "x86_64", "x86-64-v4", _VNNI, 64, 32, 32 * KIB, 1024 * KIB, ("+avx512vnni",))
# Only AMD has the first, and it has had the second since Zen 5.
_ZEN5_MARKS = ("sse4a", "avx512_vp2intersect")

# Within an architecture, the best target comes first.
CPUS = {
    cpu.name: cpu
    for cpu in (
        replace(_AVX512_VNNI, name="x86-zen5", l1_bytes=48 * KIB, marks=_ZEN5_MARKS, has_spare_adders=True),
        _AVX512_VNNI,
        Cpu("x86-avx512", "x86_64", "x86-64-v4", _X86_64_V4, 64, 32, 32 * KIB, 1024 * KIB),
        replace(_AVX2, name="x86-avx2-vnni", features=(*_X86_64_V3, "avx_vnni"), llvm_features=("+avxvnni",)),
        _AVX2,
        Cpu("x86-sse2", "x86_64", "x86-64", (), 16, 16, 32 * KIB, 256 * KIB),
        replace(_NEON, name="arm-neon-dotprod", features=("asimddp",), llvm_features=("+neon", "+dotprod")),
        _NEON,
    )
}
