#pragma once

#include "device/cpu/kernels/integer_attention-inl.h"

// One query's attention weights for a whole span, rounded to unsigned bytes in groups that have a scale each.
//
// A strip is two vectors of keys, and a batch is eight strips. A word of codes has four keys of a strip: two
// neighbouring lanes of both vectors. So a group is the same word, or half of it, in each strip of a batch.
namespace moraine::cpu::MORAINE_ISA {

class WeightCodes {
 public:
  static constexpr int kKeysPerStrip = 2 * kLanes;
  static constexpr int kWordsPerStrip = kKeysPerStrip / 4;
  static constexpr int kStripsPerBatch = 8;
  static constexpr int kKeysPerBatch = kStripsPerBatch * kKeysPerStrip;
  static constexpr int kBatches = KeySpan::kLength / kKeysPerBatch;

  // The weights of a batch, lane by lane.
  struct Lanes {
    MORAINE_INLINE void take(Floats weights) {
      total += weights;
      largest = max(largest, weights);
    }

    Floats total;
    Floats largest;
  };

  MORAINE_INLINE Ints codes(int64_t batch, int strip, int64_t word) const {
    return broadcast_word(&codes_[batch][strip][word]);
  }

 protected:
  // Returns the sum of each lane's codes. Scales come from it, and so keep a group's total weight exact:
  // equal weights all round one way.
  MORAINE_INLINE Floats round_batch(const float* weights, int batch, Floats factors) {
    weights += batch * kKeysPerBatch;
    UnsignedInts totals{};
    MORAINE_UNROLL
    for (int strip = 0; strip < kStripsPerBatch; ++strip, weights += kKeysPerStrip) {
      const auto low = UnsignedInts(multiply_add(load(weights), factors, broadcast(kRounder)));
      const auto high = UnsignedInts(multiply_add(load(weights + kLanes), factors, broadcast(kRounder)));
      totals += low + high;
      store_int16(codes_[batch][strip], Ints(low | high << 8));
    }
    return __builtin_convertvector(Ints(totals & 0xffff), Floats);
  }

 private:
  int32_t codes_[kBatches][kStripsPerBatch][kWordsPerStrip];
};

// For an instruction set that sums products of bytes in halves of words. A group is the 16 keys of one lane.
// Its codes add up to about 250, so that their products with any values fit 16 bits.
class WeightsForHalves : public WeightCodes {
 public:
  using Total = Ints;

  MORAINE_INLINE void round(const float* weights, const Lanes (&lanes)[kBatches]) {
    constexpr float kGroupWeight = 250;  // at most 258 once rounded
    Floats scales[kBatches];
    Floats all_scales{};
    for (int batch = 0; batch < kBatches; ++batch) {
      const Floats total = lanes[batch].total;
      const Floats factors = kGroupWeight / max(broadcast(kLeastWeights), total);
      scales[batch] = total / max(broadcast(1), round_batch(weights, batch, factors));
      all_scales += scales[batch];
    }
    // The scales add up to about kLargestCode, so that the span's sums fit 32 bits.
    step_ = std::max(sum_of_lanes(all_scales), kLeastWeights) / kLargestCode;
    for (int batch = 0; batch < kBatches; ++batch) {
      store_int16(scales_[batch], round_to_int16(scales[batch] / step_));
    }
  }

  MORAINE_INLINE Total add_scaled(Total total, Ints sums, int64_t batch, int64_t word) const {
    return total + NibbleDot::scale(sums, broadcast_word(&scales_[batch][word]));
  }
  MORAINE_INLINE Floats value_of(Total total) const { return __builtin_convertvector(total, Floats) * step_; }

 private:
  int32_t scales_[kBatches][kWordsPerStrip];
  float step_;
};

// For one that sums in whole words. A group is the 32 keys of two lanes, and its largest code is 255.
class WeightsForWords : public WeightCodes {
 public:
  using Total = Floats;

  MORAINE_INLINE void round(const float* weights, const Lanes (&lanes)[kBatches]) {
    for (int batch = 0; batch < kBatches; ++batch) {
      const auto& [total, largest] = lanes[batch];
      const Floats factors = 255 / max(broadcast(kLeastWeights), max(largest, swap_lanes(largest, 1)));
      const Floats codes = round_batch(weights, batch, factors);
      store(scales_[batch], (total + swap_lanes(total, 1)) / max(broadcast(1), codes + swap_lanes(codes, 1)));
    }
  }

  MORAINE_INLINE Total add_scaled(Total total, Ints sums, int64_t batch, int64_t word) const {
    return multiply_add(__builtin_convertvector(sums, Floats), broadcast(scales_[batch][2 * word]), total);
  }
  MORAINE_INLINE static Floats value_of(Total total) { return total; }

 private:
  float scales_[kBatches][kLanes];
};

using ByteWeights =
    std::conditional_t<sizeof(NibbleDot::Sum) == sizeof(int16_t), WeightsForHalves, WeightsForWords>;

}  // namespace moraine::cpu::MORAINE_ISA
