// Rounds rectangles of floats to bfloat16. Included once per target, inside its namespace.

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::RebindToUnsigned<decltype(kFloats)> kBits;
using Bits = hn::Vec<decltype(kBits)>;
constexpr int64_t kFloatLanes = hn::MaxLanes(kFloats);

// Lanes beyond `count` are 0.
HWY_INLINE hn::Vec<decltype(kFloats)> LoadFirst(const float* from, int64_t count) {
  if (HWY_LIKELY(count >= kFloatLanes)) return hn::LoadU(kFloats, from);
  float lanes[kFloatLanes];
  for (int64_t i = 0; i < kFloatLanes; ++i) lanes[i] = i < count ? from[i] : 0;
  return hn::LoadU(kFloats, lanes);
}

// These round to the nearest, halves to even. They write whole vectors, and so up to one beyond the
// end of `to`.
void RoundRows(Matrix<const float> from, int64_t rows, int64_t columns, Matrix<float> to) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += kFloatLanes) {
      const auto x = LoadFirst(from.From(i, j).data, columns - j);
      const Bits bits = hn::BitCast(kBits, x);
      const Bits odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
      const Bits raised = hn::Add(hn::Add(bits, hn::Set(kBits, 0x7fff)), odd);
      const auto rounded = hn::BitCast(kFloats, hn::And(raised, hn::Set(kBits, 0xffff0000)));
      hn::StoreU(hn::IfThenElse(hn::IsNaN(x), x, rounded), kFloats, to.From(i, j).data);
    }
  }
}

#if HWY_TARGET == HWY_AVX3

// The bfloat16 of `first`, and then those of `second`. Highway has no target for this instruction.
HWY_INLINE __m512i Halved(hn::Vec<decltype(kFloats)> first, hn::Vec<decltype(kFloats)> second) {
  __m512i halves;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(first.raw), "v"(second.raw));
  return halves;
}

// Each word gets the elements of two rows.
void PairRows(Matrix<const float> from, int64_t rows, int64_t columns, Matrix<float> to) {
  // Word i takes the halves i and 16 + i.
  const Bits lanes = hn::Iota(kBits, 0);
  const Bits order = hn::Or(lanes, hn::ShiftLeft<16>(hn::Add(lanes, hn::Set(kBits, 16))));
  for (int64_t i = 0; i < rows; i += 2) {
    for (int64_t j = 0; j < columns; j += kFloatLanes) {
      const auto second =
          i + 1 < rows ? LoadFirst(from.From(i + 1, j).data, columns - j) : hn::Zero(kFloats);
      const __m512i halves = Halved(LoadFirst(from.From(i, j).data, columns - j), second);
      _mm512_storeu_si512(to.From(i / 2, j).data, _mm512_permutexvar_epi16(order.raw, halves));
    }
  }
}

// Each word gets two neighbours of a row.
void PairColumns(Matrix<const float> from, int64_t rows, int64_t columns, Matrix<float> to) {
  for (int64_t i = 0; i < rows; ++i) {
    const float* row = from.From(i, 0).data;
    for (int64_t j = 0; j < columns; j += 2 * kFloatLanes) {
      const int64_t next = std::min(j + kFloatLanes, columns);
      _mm512_storeu_si512(to.From(i, j / 2).data, Halved(LoadFirst(row + j, columns - j),
                                                         LoadFirst(row + next, columns - next)));
    }
  }
}

#endif
