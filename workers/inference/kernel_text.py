"""The text of the kernels in LLVM's language. `kernels.py` says what they compute, and compiles them."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

PIXELS = 6  # this many are computed at once, so that their sums fill the registers
QUAD = 4  # a tap of bytes reads this many adjacent channels
ZERO = 24  # a kernel that writes bytes adds this, because some outputs are negative


class Step(NamedTuple):
    """One call of a kernel. Offsets count bytes from the start of the memory."""

    kernel: int  # the address of its machine code
    source: int  # the offset of the first channel that is read
    source_pitch: int  # the offset from one pixel to the next
    source_pixels: int  # the address of each pixel's number, as int32
    target: int
    target_pitch: int
    target_pixels: int
    pixels: int  # a multiple of `PIXELS`
    channels: int  # a multiple of the kernel's width
    taps: int  # the address of their offsets from the source pixel, as int64
    tap_count: int
    weights: int  # the address of the kernel's weights


RUN = """
define void @entry(ptr %memory, ptr %steps, i64 %count) {
start:
  br label %next
next:
  %n = phi i64 [0, %start], [%n.next, %next]
  %step = getelementptr [FIELDS x i64], ptr %steps, i64 %n
  %kernel = load ptr, ptr %step
  call void %kernel(ptr %memory, ptr %step)
  %n.next = add i64 %n, 1
  %more = icmp ult i64 %n.next, %count
  br i1 %more, label %next, label %end
end:
  ret void
}""".replace("FIELDS", str(len(Step._fields)))

# `kernel_text` fills in the words in capitals. It repeats a line that has a # for each pixel, and one that
# has a $ for each vector of channels.
_KERNEL = """
define void @entry(ptr %memory, ptr %step) {
start:
  LOAD_FIELDS
  %first.weights = inttoptr i64 %weights to ptr
  %offsets = inttoptr i64 %taps to ptr
  %sources = inttoptr i64 %source_pixels to ptr
  %targets = inttoptr i64 %target_pixels to ptr
  br label %some.pixels
some.pixels:
  %pixel = phi i64 [0, %start], [%pixel.next, %pixels.done]
  LOCATE_PIXELS
  br label %some.channels
some.channels:
  %channel = phi i64 [0, %some.pixels], [%channel.next, %channels.done]
  %biases = phi ptr [%first.weights, %some.pixels], [%biases.next, %channels.done]
  %bias$.at = getelementptr SUMS, ptr %biases, i64 $
  %bias$ = load SUMS, ptr %bias$.at, align 4
  br label %one.tap
one.tap:
  %tap = phi i64 [0, %some.channels], [%tap.next, %one.tap]
  %row = phi ptr [%biases, %some.channels], [%row.next, %one.tap]
  %sum#.$ = phi SUMS [%bias$, %some.channels], [%sum#.$.next, %one.tap]
  %row.next = getelementptr [WIDTH x float], ptr %row, i64 1
  %weight$.at = getelementptr SUMS, ptr %row.next, i64 $
  %weight$ = load FACTORS, ptr %weight$.at, align 4
  %offset.at = getelementptr i64, ptr %offsets, i64 %tap
  %offset = load i64, ptr %offset.at
  ADD_PRODUCTS
  %tap.next = add i64 %tap, 1
  %more.taps = icmp ult i64 %tap.next, %tap_count
  br i1 %more.taps, label %one.tap, label %channels.done
channels.done:
  %slopes = getelementptr [WIDTH x float], ptr %row.next, i64 1
  %slope$.at = getelementptr FLOATS, ptr %slopes, i64 $
  %slope$ = load FLOATS, ptr %slope$.at, align 4
  MAKE_TOTALS
  %leak#.$ = fmul FLOATS %total#.$, %slope$
  %positive#.$ = fcmp ogt FLOATS %total#.$, %leak#.$
  %output#.$ = select <LANES x i1> %positive#.$, FLOATS %total#.$, FLOATS %leak#.$
  WRITE_OUTPUTS
  %channel.next = add i64 %channel, WIDTH
  %more.channels = icmp ult i64 %channel.next, %channels
  br i1 %more.channels, label %some.channels, label %pixels.done
pixels.done:
  %pixel.next = add i64 %pixel, PIXELS
  %more.pixels = icmp ult i64 %pixel.next, %pixels
  br i1 %more.pixels, label %some.pixels, label %end
end:
  ret void
}"""

_LOCATE = """
  %END.numbers = getelementptr i32, ptr %ENDs, i64 %pixel
  %END.first = getelementptr i8, ptr %memory, i64 %END
  %END#.number.at = getelementptr i32, ptr %END.numbers, i64 #
  %END#.number = load i32, ptr %END#.number.at
  %END#.wide = zext i32 %END#.number to i64
  %END#.offset = mul i64 %END#.wide, %END_pitch
  %END# = getelementptr i8, ptr %END.first, i64 %END#.offset"""

# Every output channel reads the same input, except in a depthwise convolution, where each reads its own.
_READ_ONE = """
  %input#.$.at = getelementptr i8, ptr %source#, i64 %offset
  %value#.$ = load NUMBER, ptr %input#.$.at, align 1
  %lane#.$ = insertelement SUMS poison, NUMBER %value#.$, i64 0
  %spread#.$ = shufflevector SUMS %lane#.$, SUMS poison, <LANES x i32> zeroinitializer
  %input#.$ = bitcast SUMS %spread#.$ to FACTORS"""
_READ_EACH = """
  %past = mul i64 %channel, 4
  %own = add i64 %offset, %past
  %inputs# = getelementptr i8, ptr %source#, i64 %own
  %input#.$.at = getelementptr FLOATS, ptr %inputs#, i64 $
  %input#.$ = load FLOATS, ptr %input#.$.at, align 4"""

_ADD_FLOATS = """
  %sum#.$.next = call FLOATS @llvm.fmuladd(FLOATS %input#.$, FLOATS %weight$, FLOATS %sum#.$)"""


class Products(NamedTuple):
    """A way to add four products of an unsigned input and a signed weight to each lane of a sum."""

    needs: tuple[str, ...]  # the processor's features
    lanes: int
    text: str
    lowers_inputs: int = 0  # the bias must make up for this


_VNNI = """
  %sum#.$.next = call SUMS @llvm.x86.avx512.vpdpbusd.BITS(SUMS %sum#.$, FACTORS %input#.$, FACTORS %weight$)
"""
_IN_PAIRS = """
  %pairs#.$ = call SHORTS @llvm.x86.{}(FACTORS %input#.$, FACTORS %weight$)
  %quads#.$ = call SUMS @llvm.x86.{}(SHORTS %pairs#.$, SHORTS splat (i16 1))
  %sum#.$.next = add SUMS %sum#.$, %quads#.$"""
_SIGNED = """
  %lowered#.$ = xor FACTORS %input#.$, splat (i8 128)
  %sum#.$.next = call SUMS @llvm.aarch64.neon.sdot(SUMS %sum#.$, FACTORS %lowered#.$, FACTORS %weight$)"""
_PLAIN = """
  %weight.factors#.$ = bitcast FACTORS %weight$ to SHORTS
  %weight.shifted#.$ = shl SHORTS %weight.factors#.$, splat (i16 8)
  %weight.low#.$ = ashr SHORTS %weight.shifted#.$, splat (i16 8)
  %weight.high#.$ = ashr SHORTS %weight.factors#.$, splat (i16 8)
  %both#.$ = bitcast FACTORS %input#.$ to SHORTS
  %low#.$ = and SHORTS %both#.$, splat (i16 255)
  %high#.$ = lshr SHORTS %both#.$, splat (i16 8)
  %lows#.$ = mul SHORTS %low#.$, %weight.low#.$
  %highs#.$ = mul SHORTS %high#.$, %weight.high#.$
  %pairs#.$ = add SHORTS %lows#.$, %highs#.$
  %wide#.$ = bitcast SHORTS %pairs#.$ to SUMS
  %shifted#.$ = shl SUMS %wide#.$, splat (i32 16)
  %first#.$ = ashr SUMS %shifted#.$, splat (i32 16)
  %second#.$ = ashr SUMS %wide#.$, splat (i32 16)
  %quads#.$ = add SUMS %first#.$, %second#.$
  %sum#.$.next = add SUMS %sum#.$, %quads#.$"""
PRODUCTS = (  # the quickest comes first
    Products(("+avx512vnni", "+avx512vl"), 16, _VNNI),
    Products(("+avx512vnni", "+avx512vl"), 8, _VNNI),
    Products(("+avx512bw",), 16, _IN_PAIRS.format("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")),
    Products(("+avxvnni",), 8, _VNNI),
    Products(("+avx2",), 8, _IN_PAIRS.format("avx2.pmadd.ub.sw", "avx2.pmadd.wd")),
    Products(("+dotprod",), 4, _SIGNED, lowers_inputs=128),
    Products((), 4, _PLAIN),
)

_KEEP_SUMS = """
  %total#.$ = bitcast FLOATS %sum#.$.next to FLOATS
  %biases.next = getelementptr [WIDTH x float], ptr %slopes, i64 1"""
_SCALE_SUMS = """
  %units = getelementptr [WIDTH x float], ptr %slopes, i64 1
  %unit$.at = getelementptr FLOATS, ptr %units, i64 $
  %unit$ = load FLOATS, ptr %unit$.at, align 4
  %count#.$ = sitofp SUMS %sum#.$.next to FLOATS
  %total#.$ = fmul FLOATS %count#.$, %unit$
  %biases.next = getelementptr [WIDTH x float], ptr %units, i64 1"""

_WRITE_FLOATS = """
  %outputs# = getelementptr float, ptr %target#, i64 %channel
  %output#.$.at = getelementptr FLOATS, ptr %outputs#, i64 $
  store FLOATS %output#.$, ptr %output#.$.at, align 4"""
_WRITE_BYTES = """
  %raised#.$ = fadd FLOATS %output#.$, splat (float ZERO.5)
  %whole#.$ = fptosi FLOATS %raised#.$ to INTEGERS
  %least#.$ = call INTEGERS @llvm.smax(INTEGERS %whole#.$, INTEGERS zeroinitializer)
  %most#.$ = call INTEGERS @llvm.smin(INTEGERS %least#.$, INTEGERS splat (i32 255))
  %bytes#.$ = trunc INTEGERS %most#.$ to <LANES x i8>
  %outputs# = getelementptr i8, ptr %target#, i64 %channel
  %output#.$.at = getelementptr <LANES x i8>, ptr %outputs#, i64 $
  store <LANES x i8> %bytes#.$, ptr %output#.$.at, align 1"""


def products_for(features: Collection[str], width: int) -> Products:
    return next(each for each in PRODUCTS if each.lanes <= width and set(each.needs) <= set(features))


@cache
def kernel_text(width: int, depthwise: bool, products: Products | None, writes_bytes: bool) -> str:
    """Return a kernel for `width` channels at once. It reads bytes if it is told how to make `products`."""
    fields = (
        f"%{field}.at = getelementptr i64, ptr %step, i64 {n}\n%{field} = load i64, ptr %{field}.at"
        for n, field in enumerate(Step._fields)
    )
    text, lanes = _KERNEL, products.lanes if products else min(width, 16)
    if products:  # on one line, each product is finished before the next, and so the registers suffice
        tap = (_READ_ONE + products.text).replace("\n", " ")
    else:
        tap = (_READ_EACH if depthwise else _READ_ONE) + _ADD_FLOATS
    for key, value in {
        "LOAD_FIELDS": "\n".join(fields),
        "LOCATE_PIXELS": _LOCATE.replace("END", "source") + _LOCATE.replace("END", "target"),
        "ADD_PRODUCTS": tap,
        "MAKE_TOTALS": _SCALE_SUMS if products else _KEEP_SUMS,
        "WRITE_OUTPUTS": _WRITE_BYTES if writes_bytes else _WRITE_FLOATS,
        "FACTORS": f"<{QUAD * lanes} x i8>" if products else "FLOATS",
        "SUMS": "<LANES x NUMBER>",
        "NUMBER": "i32" if products else "float",
        "FLOATS": "<LANES x float>",
        "INTEGERS": "<LANES x i32>",
        "SHORTS": f"<{2 * lanes} x i16>",
        "BITS": 32 * lanes,
        "ZERO": ZERO,
        "LANES": lanes,
        "WIDTH": width,
        "PIXELS": PIXELS,
    }.items():
        text = text.replace(key, str(value))
    lines = text.splitlines()
    for sign, count in (("#", PIXELS), ("$", width // lanes)):
        lines = [line.replace(sign, str(n)) for line in lines for n in range(count if sign in line else 1)]
    return "\n".join(lines)
