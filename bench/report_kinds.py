"""The kinds of kernel that report.py checks, and the commands that check each against the reference evaluator."""

import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from report_examples import all_examples, program
from report_file import Check

OWN = "bench/report.contraction"
ORDERS = ("mk,nk", "mk,kn", "km,nk", "km,kn")
# Multiples of 16 take the wide loads, and odd extents the narrow ones. Both leave a partial tile along every index.
ALIGNED, ODD, LARGE = (208, 144, 400), (131, 67, 259), (4096, 4096, 4096)
# The shapes that each family of instructions may have. The compiler says which of them a target has for which types.
SHAPES = {
    "mfma": [f"m{side}n{side}k{depth * 16 // side}" for side in (16, 32) for depth in (4, 8, 16, 32, 64, 128)],
    "wmma": ["m16n16k16"],
    "mma": ["m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"],
    "wgmma": ["m64n48k8", "m64n48k16", "m64n48k32"],
}
FLOATS, COMPLEX = ("f64", "f32", "f16", "bf16"), ("c64", "c128")
INTEGERS = ("i64", "u64", "i32", "u32", "i16", "u16", "i8", "u8")
OCP, FNUZ = ("f8e4m3", "f8e5m2"), ("f8e4m3fnuz", "f8e5m2fnuz")

# The kind of each file of examples/. Any other file's is "fused programs".
EXAMPLES = {
    "chains": ("attention", "distances", "layers", "triples"),
    "lookups, ragged sums and scatters": ("embedding", "experts", "ragged_attention", "sparse"),
    "narrow and quantised formats": ("eight_bits", "int8_scaled", "quantized"),
    "reductions and shuffles": ("moments", "norms"),
    "scalar products": ("min_plus", "reachability", "swapped_indices"),
    "split reductions": ("kmeans_update",),
}
# In a larger random graph every node reaches every other, which a result that nothing wrote says too.
SIZES = {"reachability:reachability": " --size i=5,j=5"}
GRADIENTS = (
    *("attention:attention", "attention:causal", "convolution:conv", "embedding:cross_entropy", "embedding:embedding"),
    *("experts:sorted_experts", "layers:swiglu", "linear:linear", "norms:layer_norm", "norms:softmax"),
    *("sparse:sparse_times_dense", "tensor_network:grow_environment"),
)
# No `sizes` block has these extents, so a library takes its general kernels.
LIBRARIES = {
    "matmul:matmul": "m=131,n=67,k=259",
    "linear:linear": "m=304,n=80,k=528",
    "gemm:gemm_tn": "m=70,n=33,k=1001",
    "attention:causal": "i=77,j=77",
    "norms:layer_norm": "r=9,c=1000",
    "quantized:int4": "t=5,n=48,k=384",
    "embedding:embedding_gradient": "v=33,t=70,d=40",
}
# Filters of the test program. Its tensors have margins, so it also finds a write outside a result.
TESTS = {
    "random contractions and schedules": ("property::random_contractions",),
    "fused programs": ("property::fusion", "property::networks", "property::slices"),
    "chains": ("property::chains",),
    "lookups, ragged sums and scatters": ("property::lookups",),
    "narrow and quantised formats": ("every_kind_of_weight_is_decoded", "scales_multiply_the_sum_of_each_run"),
    "split reductions": ("atomic_sums_keep_subnormals",),
    "gradients": ("the_chains_of_attention_s_gradient",),
    "general kernels and libraries": ("property::specialize",),
    "ragged edges": ("cases::",),
}
# From 30 cases on, this test also wants a share of plans that only a CPU reaches.
TEST_CASES = {"property::networks": 24}


@dataclass(frozen=True)
class Product:
    """A matrix product's input types, and what `precision` it allows."""

    a: str
    b: str
    precision: str = ""

    @property
    def name(self) -> str:
        return f"{self.a}*{self.b} {self.precision}".strip()

    def arguments(self, extents: tuple[int, int, int], order: str = ORDERS[0], schedule: str = "") -> str:
        # A narrow result would round away a small error.
        result = "i32" if self.a in ("i8", "u8") else "f32" if self.a in ("f16", "bf16", *OCP, *FNUZ) else self.a
        (m, n, k), (first, second) = extents, order.split(",")
        words = [f"{OWN}:product_{self.precision}".rstrip("_"), "--dtype", f"X={self.a},Y={self.b},R={result}"]
        words += ["--size", f"m={m},n={n},k={k}"]
        words += ["--stride", f"A=1,{m}"] * (first == "km") + ["--stride", f"B=1,{n}"] * (second == "kn")
        return shlex.join(words + ["--schedule", schedule] * bool(schedule))


def alike(*types: str) -> list[Product]:
    return [Product(element, element) for element in types]


MATRIX_PRODUCTS = [
    *alike(*FLOATS),
    *(Product(a, b) for types in (("i8", "u8"), OCP, FNUZ) for a, b in product(types, types)),
    *(Product("f32", "f32", "tf32"), Product("f16", "f16", "fast"), Product("f8e4m3", "f8e4m3", "fast")),
]


def run(kind: str, name: str, arguments: str, device: str, first: str = "") -> Check:
    """`first` is a command that makes what the run needs."""
    return Check(kind, name, f"{first + ' && ' if first else ''}einsmith run {arguments} --device {device} --check")


def instruction_checks(device: str, types: Product, family: str, shape: str) -> list[Check]:
    def check(order: str) -> Check:
        arguments = types.arguments(ALIGNED, order, f"instruction({family}, {shape})")
        return run("matrix instructions", f"{types.name} {family} {shape} {order}", arguments, device)

    return [check(order) for order in ORDERS]


def products(device: str) -> Iterator[Check]:
    def check(kind: str, types: Product, extents: tuple[int, int, int], order: str, schedule: str = "") -> Check:
        return run(kind, f"{types.name} {order} {schedule}".strip(), types.arguments(extents, order, schedule), device)

    usual = alike(*FLOATS, "i8", OCP[0], FNUZ[0])
    for types in alike(*FLOATS, *COMPLEX, "i64", "i32", "i8"):
        yield check("scalar products", types, ODD, "mk,kn", "instruction(fma)")
    for types, order in product(usual + alike(*COMPLEX), ORDERS):
        yield check("ragged edges", types, ODD, order)
    splits = ("split_k(5)", "split_k(5, atomic)", "split_k(5, interleaved)", "stream_k(on)")
    for types, schedule in product(alike("f64", "f32", "bf16", "i8"), splits):
        yield check("split reductions", types, (70, 50, 3001), "mk,nk", schedule)
    for element, method in (("f32", "split"), ("c64", "three")):
        types = Product(element, element, "in_parts")
        yield check("narrow and quantised formats", types, ALIGNED, "mk,nk", f"method({method})")
    # Only a large problem gets the main loop that the timings use.
    for types, order in product(usual, ORDERS):
        yield check("large products", types, LARGE, order)


def reductions_and_maps(device: str) -> Iterator[Check]:
    def einsum(kind: str, subscripts: str, element: str, sizes: str) -> Check:
        arguments = f"--einsum '{subscripts}' --dtype {element} --size {sizes}"
        return run(kind, f"{subscripts} {element}", arguments, device)

    def own(kind: str, name: str, element: str, sizes: str) -> Check:
        return run(kind, f"{name} {element}", f"{OWN}:{name} --dtype {element} --size {sizes}", device)

    for subscripts, element in product(("ij->i", "ij->j", "ij,j->i"), ("f64", "f32", "bf16", "c64", "i32")):
        yield einsum("reductions and shuffles", subscripts, element, "i=301,j=1003")
    for element in ("f64", "f32", "f16", "i64", "i8"):
        yield own("reductions and shuffles", "extremes", element, "r=37,c=1003")
    for element in ("f64", "i32"):
        yield einsum("split reductions", "i,i->", element, "i=1000003")
    for subscripts, element in product(("ij,ij->ij", "ij->ji"), ("f64", "bf16", "c64", "i8")):
        yield einsum("elementwise", subscripts, element, "i=301,j=1003")
    for name, elements in (("functions", FLOATS), ("integers", INTEGERS), ("convert", FLOATS + OCP + FNUZ)):
        yield from (own("elementwise", name, element, "i=10007") for element in elements)


def whole_programs(device: str, target: str) -> Iterator[Check]:
    kinds = {file: kind for kind, files in EXAMPLES.items() for file in files}
    for example in all_examples():
        arguments = program(example.name) + SIZES.get(example.name, "")
        yield run(kinds.get(example.file, "fused programs"), example.name, arguments, device)
    for name in GRADIENTS:
        derive = f"einsmith grad {program(name)} >$T/grad.contraction"
        yield run("gradients", name, "$T/grad.contraction", device, derive)
    for name, sizes in LIBRARIES.items():
        build = f"einsmith compile {program(name)} --target {target} --emit library -o $T/library"
        arguments = f"{program(name)} --library $T/library --size {sizes}"
        obstacle = "the simulator runs no library" if device.startswith("sim:") else ""
        yield replace(run("general kernels and libraries", name, arguments, device, build), obstacle=obstacle)


def command_checks(device: str, target: str) -> list[Check]:
    """All that `einsmith run` checks whichever matrix instructions the target has."""
    return [*reductions_and_maps(device), *products(device), *whole_programs(device, target)]


def test_checks(device: str) -> list[Check]:
    obstacle = "" if shutil.which("main") else "the test program `main` is not on the PATH"

    def check(kind: str, name: str) -> Check:
        cases = f" EINSMITH_TEST_CASES={TEST_CASES[name]}" if name in TEST_CASES else ""
        # Each case then prints its seed as it starts, which is all that a crash leaves.
        command = f"EINSMITH_TEST_DEVICE={device}{cases} main {name} --nocapture"
        return Check(kind, f"test {name}", command, proof=r"test result: ok\. [1-9]", patience=4, obstacle=obstacle)

    return [check(kind, name) for kind, names in TESTS.items() for name in names]
