"""Single instructions against NumPy, ml_dtypes and Python's exact integers and fractions."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from .harness import ptx

COUNT = 512
LANE = np.arange(32)
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
REGISTERS = {2: "%h", 4: "%r", 8: "%d"}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def dtype_of(name):
    return np.dtype(FLOATS.get(name) or f"{'i' if name[0] == 's' else 'u'}{int(name[1:]) // 8}")


def evaluate(gpu, code, result, *operands):
    """Runs `code`, in which $0 is the result and $1... are the operands, in one thread for each element."""
    dtypes = [np.dtype(result), *(x.dtype for x in operands)]
    names = [f"{REGISTERS[dtype.itemsize]}{i}" for i, dtype in enumerate(dtypes)]
    for i, name in enumerate(names):
        code = code.replace(f"${i}", name)
    loads = "".join(f"ld.global.b{8 * dtypes[i].itemsize} {names[i]}, [%e{i}];" for i in range(1, len(names)))
    body = f"{loads} {code}; st.global.b{8 * dtypes[0].itemsize} [%e0], {names[0]};"
    slots = np.zeros(len(operands[0]), np.uint64)
    inputs = [x.view(f"u{x.itemsize}").astype(np.uint64) for x in operands]
    gpu.run(gpu.kernel(ptx(body)), slots, *inputs, block=(len(slots), 1, 1))
    return slots.astype(f"u{dtypes[0].itemsize}").view(result)


def samples(name, seed):
    """Arbitrary bit patterns, ordinary values and the edges of the type."""
    rng, dtype = np.random.default_rng(seed), dtype_of(name)
    values = np.frombuffer(rng.bytes(COUNT * dtype.itemsize), dtype).copy()
    if name in FLOATS:
        info = ml_dtypes.finfo(dtype)
        edges = [0, -0.0, 0.5, 1.5, -2.5, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
        values[:256] = rng.normal(size=256) * 10.0 ** rng.integers(-2, 4, 256)
    else:
        edges = [0, 1, np.iinfo(dtype).max, np.iinfo(dtype).min]
        values[:256] = rng.integers(-70, 70, 256).astype(dtype)
    values[:64] = rng.choice(np.array(edges, dtype), 64)
    return values


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


def assert_integers(gpu, code, result, operands, reference):
    actual = evaluate(gpu, code, result, *operands)
    modulus = 1 << 8 * actual.itemsize
    expected = [reference(*row) % modulus for row in zip(*(x.tolist() for x in operands), strict=True)]
    assert [x % modulus for x in actual.tolist()] == expected, code


@pytest.mark.parametrize("name", ["s16", "u16", "s32", "u32", "s64", "u64"])
def test_integer_arithmetic(gpu, name):
    a, b, c = (samples(name, seed) for seed in range(3))
    b[b == 0] = 3
    bits = 8 * a.itemsize
    binary = {
        "add": lambda x, y: x + y,
        "sub": lambda x, y: x - y,
        "mul.lo": lambda x, y: x * y,
        "mul.hi": lambda x, y: x * y >> bits,
        "div": lambda x, y: int(Fraction(x, y)),
        "rem": lambda x, y: x - y * int(Fraction(x, y)),
        "min": min,
        "max": max,
    }
    for op, reference in binary.items():
        assert_integers(gpu, f"{op}.{name} $0, $1, $2", a.dtype, [a, b], reference)
    assert_integers(gpu, f"mad.lo.{name} $0, $1, $2, $3", a.dtype, [a, b, c], lambda x, y, z: x * y + z)
    if bits < 64:
        assert_integers(gpu, f"mul.wide.{name} $0, $1, $2", f"u{bits // 4}", [a, b], lambda x, y: x * y)
    counts = np.arange(COUNT, dtype=np.uint32) % 70
    assert_integers(gpu, f"shr.{name} $0, $1, $2", a.dtype, [a, counts], lambda x, n: x >> n)
    assert_integers(gpu, f"shl.b{bits} $0, $1, $2", a.dtype, [a, counts], lambda x, n: x << n)


@pytest.mark.parametrize(
    ("code", "reference"),
    [
        ("popc.b32 $0, $1", lambda a, b, c: a.bit_count()),
        ("clz.b32 $0, $1", lambda a, b, c: 32 - a.bit_length()),
        ("bfind.u32 $0, $1", lambda a, b, c: a.bit_length() - 1),
        ("fns.b32 $0, $1, 4, 2", lambda a, b, c: ([i for i in range(4, 32) if a >> i & 1] + [-1, -1])[1]),
        ("brev.b32 $0, $1", lambda a, b, c: int(f"{a:032b}"[::-1], 2)),
        ("bfe.u32 $0, $1, 28, 9", lambda a, b, c: a >> 28),
        ("bfe.s32 $0, $1, 4, 8", lambda a, b, c: (a >> 4 & 127) - (a >> 4 & 128)),
        ("bfi.b32 $0, $1, $2, 8, 4", lambda a, b, c: b & ~0xF00 | (a & 15) << 8),
        ("shf.l.wrap.b32 $0, $1, $2, $3", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
        ("shf.r.clamp.b32 $0, $1, $2, $3", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
        ("lop3.b32 $0, $1, $2, $3, 0xCA", lambda a, b, c: a & b | ~a & c),
        ("prmt.b32 $0, $1, $2, 0x8541", lambda a, b, c: a >> 8 & 255 | (b & 0xFFFF) << 8 | (a >> 7 & 1) * 255 << 24),
        ("mov.b32 {%h4, %h5}, $1; mov.b32 $0, {%h5, %h4}", lambda a, b, c: a << 16 | a >> 16),
        ("add.cc.u32 $0, $1, $2; addc.u32 $0, $3, 0", lambda a, b, c: c + (a + b >> 32)),
        ("sub.cc.u32 $0, $1, $2; subc.u32 $0, $3, 0", lambda a, b, c: c - (a < b)),
        ("mad.lo.cc.u32 $0, $1, $2, $3; madc.hi.u32 $0, $1, $2, 0", lambda a, b, c: a * b + c >> 32),
        ("cvt.sat.u8.u32 $0, $1", lambda a, b, c: min(a, 255)),
        ("cvt.s32.s8 $0, $1", lambda a, b, c: (a & 127) - (a & 128)),
        ("setp.lo.u32 %p0, $1, $2; selp.b32 $0, $3, 9, %p0", lambda a, b, c: c if a < b else 9),
        ("setp.eq.u32 %p0, $3, 0; set.hs.and.u32.u32 $0, $1, $2, !%p0", lambda a, b, c: -(a >= b and c != 0)),
    ],
)
def test_bit_operations(gpu, code, reference):
    assert_integers(gpu, code, np.uint32, [samples("u32", seed) for seed in range(3)], reference)


@pytest.mark.parametrize("name", FLOATS)
def test_float_arithmetic(gpu, name):
    a, b = samples(name, 0), samples(name, 1)
    expected = {"add": a + b, "sub": a - b, "mul": a * b, "min": np.fmin(a + 0, b + 0), "max": np.fmax(a + 0, b + 0)}
    expected |= {"div.rn": a / b} if a.itemsize > 2 else {}
    expected |= {"max.NaN": np.maximum(a, b)} if a.itemsize < 8 else {}
    for op, values in expected.items():
        assert_same(evaluate(gpu, f"{op}.{name} $0, $1, $2", a.dtype, a, b), values)
    if a.itemsize == 2:
        pairs = evaluate(gpu, f"mul.{name}x2 $0, $1, $2", np.uint32, a.view(np.uint32), b.view(np.uint32))
        assert_same(pairs.view(a.dtype), a * b)
    for op, values in {"lt": a < b, "geu": ~(a < b), "ne": (a < b) | (a > b), "neu": a != b}.items():
        assert_same(evaluate(gpu, f"setp.{op}.{name} %p0, $1, $2; selp.b32 $0, 1, 0, %p0", np.int32, a, b), values)


def round_exact(value, dtype, mode):
    near = dtype(float(value))
    around = [near, np.nextafter(near, dtype(-np.inf)), np.nextafter(near, dtype(np.inf))]
    below = max(x for x in around if float(x) <= value)
    above = min(x for x in around if float(x) >= value)
    nearest = min(around, key=lambda x: abs(Fraction(float(x)) - value))
    return {"rn": nearest, "rm": below, "rp": above, "rz": below if value > 0 else above}[mode]


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
def test_rounding_modes(gpu, mode):
    rng = np.random.default_rng(0)
    for name in ("f32", "f64"):
        dtype, operands = FLOATS[name], rng.normal(size=(3, 64)).astype(FLOATS[name])
        exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in operands.T.tolist()]
        actual = evaluate(gpu, f"fma.{mode}.{name} $0, $1, $2, $3", dtype, *operands)
        assert actual.tolist() == [round_exact(x, dtype, mode) for x in exact]
    reals, integers = rng.normal(size=64) * 10.0 ** rng.integers(-9, 4, 64), samples("s64", 0)[::4].copy()
    for to, source, values in [
        ("f16", "f64", reals),
        ("f32", "f64", reals),
        ("f32", "s64", integers),
        ("f64", "s64", integers),
    ]:
        actual = evaluate(gpu, f"cvt.{mode}.{to}.{source} $0, $1", FLOATS[to], values)
        assert actual.tolist() == [round_exact(Fraction(x), FLOATS[to], mode) for x in values.tolist()]
    floats, whole = samples("f32", 0), {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}[mode]
    assert_same(evaluate(gpu, f"cvt.{mode}i.f32.f32 $0, $1", np.float32, floats), whole(floats))
    clamped = np.nan_to_num(whole(floats).astype(np.float64)).clip(-(2**31), 2**31 - 1)
    assert_same(evaluate(gpu, f"cvt.{mode}i.s32.f32 $0, $1", np.int32, floats), clamped)


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_half_conversions(gpu, name):
    a, b, halves = samples("f32", 0), samples("f32", 1), samples(name, 2)
    assert_same(evaluate(gpu, f"cvt.f32.{name} $0, $1", np.float32, halves), halves)
    pairs = evaluate(gpu, f"cvt.rn.{name}x2.f32 $0, $1, $2", np.uint32, a, b).view(halves.dtype)
    assert_same(pairs, np.stack([b, a], 1).ravel().astype(halves.dtype))


def test_narrow_formats_and_modifiers(gpu):
    a = samples("f32", 0)
    for name, dtype in [("e4m3", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2)]:
        largest = float(ml_dtypes.finfo(dtype).max)
        pairs = evaluate(gpu, f"cvt.rn.satfinite.{name}x2.f32 $0, $1, $1", np.uint16, a)
        assert_same(pairs.view(dtype)[::2], a.clip(-largest, largest).astype(dtype))
    finite = a[np.isfinite(a)]
    tf32 = (finite.view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32)
    assert_same(evaluate(gpu, "cvt.rna.tf32.f32 $0, $1", np.float32, finite), tf32)
    assert_same(evaluate(gpu, "cvt.sat.f32.f32 $0, $1", np.float32, a), np.nan_to_num(a).clip(0, 1))
    assert_same(evaluate(gpu, "mul.ftz.f32 $0, $1, 1.0", np.float32, a), np.where(abs(a) < 2.0**-126, 0, a))


def test_approximate_functions(gpu):
    x = np.linspace(0.1, 3, 64, dtype=np.float32)
    functions = {"ex2": np.exp2(x), "lg2": np.log2(x), "sin": np.sin(x), "cos": np.cos(x), "tanh": np.tanh(x)}
    for op, expected in (functions | {"rcp": 1 / x, "sqrt": x**0.5, "rsqrt": x**-0.5}).items():
        np.testing.assert_allclose(evaluate(gpu, f"{op}.approx.f32 $0, $1", np.float32, x), expected, 1e-6)


def ballot(flags):
    return int(np.sum(flags << LANE))


@pytest.mark.parametrize(
    ("code", "reference"),
    [
        ("shfl.sync.bfly.b32 $0, $1, 5, 31, -1", lambda x: x[LANE ^ 5]),
        ("shfl.sync.up.b32 $0, $1, 3, 0x1800, -1", lambda x: x[np.where(LANE % 8 < 3, LANE, LANE - 3)]),
        ("shfl.sync.down.b32 $0|%p0, $1, 3, 31, -1; @!%p0 mov.b32 $0, 0", lambda x: [*x[3:], 0, 0, 0]),
        ("shfl.sync.idx.b32 $0, $1, 2, 0x101f, -1", lambda x: x[LANE // 16 * 16 + 2]),
        ("setp.gt.u32 %p0, $1, 3; vote.sync.ballot.b32 $0, !%p0, -1", lambda x: ballot(x <= 3)),
        ("match.any.sync.b32 $0, $1, -1", lambda x: [ballot(x == each) for each in x]),
        ("redux.sync.add.u32 $0, $1, -1", np.sum),
        ("setp.gt.u32 %p0, $1, 3; bar.red.popc.u32 $0, 0, %p0", lambda x: np.sum(x > 3)),
        (
            "mov.b32 $0, 0; setp.gt.u32 %p0, $1, 3; @%p0 bra END; activemask.b32 $0; END: mov.b32 $0, $0",
            lambda x: np.where(x > 3, 0, ballot(x <= 3)),
        ),
        (  # the lanes that take the far path come back to a collective that the others have already reached
            """setp.gt.u32 %p0, $1, 3; @%p0 bra FAR; BACK: redux.sync.max.u32 $0, $1, -1; bra END;
            FAR: add.u32 $1, $1, 100; bra BACK; END: mov.b32 $0, $0""",
            lambda x: x.max() + 100,
        ),
        (
            """and.b32 $1, $1, 1; T: .branchtargets A, B; brx.idx $1, T;
            A: bar.warp.sync -1; mov.b32 $0, 10; bra END; B: bar.warp.sync -1; mov.b32 $0, 20; END: mov.b32 $0, $0""",
            lambda x: 10 + x % 2 * 10,
        ),
        (
            ".shared .b32 s; st.shared.u32 [s], 0; bar.sync 0; atom.shared.add.u32 $0, [s], $1",
            lambda x: np.cumsum(x) - x,
        ),
    ],
)
def test_warp_operations(gpu, code, reference):
    x = np.random.default_rng(0).integers(0, 8, 32).astype(np.uint32)
    np.testing.assert_array_equal(evaluate(gpu, code, np.uint32, x), reference(x))


def test_a_warp_that_spins_lets_the_others_run(gpu):
    code = """.shared .b32 s; setp.eq.u32 %p0, %t, 63; @%p0 st.volatile.shared.u32 [s], $1;
        SPIN: ld.volatile.shared.u32 $0, [s]; setp.ne.u32 %p1, $0, 6; @%p1 bra SPIN"""
    assert (evaluate(gpu, code, np.int32, np.full(64, 6, np.int32)) == 6).all()
