#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/numbers.h"
#include "device/ascend/simulator/operators/call.h"

namespace moraine::simulator {
namespace {

struct Gating {
  Tensor x, bias, weights, experts, scores;
  int64_t k, kept_groups, groups;
  bool ranks_by_top2, is_sigmoid, renormalizes;
  float scaling, epsilon;

  Ints choose(Floats biased) const {
    const int64_t size = x[1] / groups;
    Floats merits(groups);
    for (int64_t group = 0; group < groups; ++group) {
      const std::span members(&biased[group * size], size);
      for (const int64_t best : largest(members, ranks_by_top2 ? 2 : 1)) merits[group] += members[best];
    }
    const Ints order = largest(merits, groups);
    for (int64_t i = kept_groups; i < groups; ++i) std::fill_n(&biased[order[i] * size], size, -INFINITY);
    return largest(biased, k);
  }

  void operator()() const {
    const int64_t width = x[1];
    Floats values = x.floats();
    Floats chosen_weights;
    Ints chosen;
    for (size_t start = 0; start < values.size(); start += width) {
      const std::span row(&values[start], width);
      if (is_sigmoid) {
        for (float& value : row) value = 1 / (1 + std::exp(-value));
      } else {
        softmax(row);
      }
      Floats biased = bias ? bias.floats() : Floats(width);
      for (int64_t i = 0; i < width; ++i) biased[i] += row[i];
      const Ints best = choose(biased);
      float sum = 0;
      for (const int64_t expert : best) sum += row[expert];
      const float divisor = is_sigmoid || renormalizes ? sum + epsilon : 1;
      for (const int64_t expert : best) chosen_weights.push_back(row[expert] / divisor * scaling);
      chosen.insert(chosen.end(), best.begin(), best.end());
    }
    weights.store(chosen_weights);
    experts.store(chosen);
    scores.store(values);
  }
};

struct Finalizing {
  Tensor expanded, places, skip1, skip2, bias, scales, experts, out;
  bool is_by_rows;

  void operator()() const {
    const int64_t tokens = out[0];
    const int64_t width = out[1];
    const int64_t k = places[0] / tokens;
    const Ints rows = places.indices(expanded[0]);
    const Ints ids = bias ? experts.indices(bias[0]) : Ints{};
    const Floats weights = scales ? scales.floats() : Floats(tokens, 1);
    Floats sums(out.count());
    for (const Tensor* skip : {&skip1, &skip2}) {
      if (*skip) add_weighted(Floats{1}, skip->floats().data(), sums);
    }
    for (int64_t pair = 0; pair < tokens * k; ++pair) {
      Floats row = expanded.at(rows[is_by_rows ? pair : pair % k * tokens + pair / k]).floats();
      if (bias) add_weighted(Floats{1}, bias.at(ids[pair]).floats().data(), row);
      add_weighted({&weights[pair], 1}, row.data(), std::span(sums).subspan(pair / k * width, width));
    }
    out.store(sums);
  }
};

}  // namespace

// The ranks, and the type of the bias, are the tiling's: the document allows more.
OPERATOR(MoeGatingTopK, TensorArg x_arg, TensorArg bias, int64_t k, int64_t kept_groups, int64_t groups,
         int64_t group_mode, int64_t renorm, int64_t norm_type, bool writes_scores, double scaling,
         double epsilon, TensorArg weights, TensorArg experts, TensorArg scores_arg) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    not_on_310p();
    const Tensor x = call.input("x", x_arg).of(kFloats).ranked(2).not_empty();
    REQUIRE(among(group_mode, {0, 1}) && among(renorm, {0, 1}) && among(norm_type, {0, 1}),
            "groupSelectMode, renorm and normType must be 0 or 1");
    REQUIRE(groups > 0 && x[1] % groups == 0 && x[1] / groups > group_mode, x[1], " experts do not make ",
            groups, " groups of more than ", group_mode);
    REQUIRE(round_up(x[1] / groups, 32) * groups <= 2048,
            "there are over 2048 experts, with groups padded to 32");
    REQUIRE(kept_groups >= 1 && kept_groups <= groups, "kGroup must be 1 to groupCount");
    REQUIRE(k >= 1 && k <= x[1] / groups * kept_groups, "k must be 1 to the experts in kGroup groups, not ",
            k);
    const Tensor scores = call.output("outOut", scores_arg).of({ACL_FLOAT}).shaped(x.shape).contiguous();
    call.runs(Gating{x, call.optional_input("bias", bias).of({x.type}).shaped({x[1]}),
                     call.output("yOut", weights).of({x.type}).shaped({x[0], k}).contiguous(),
                     call.output("expertIdxOut", experts).of({ACL_INT32}).shaped({x[0], k}).contiguous(),
                     writes_scores ? scores : Tensor{}, k, kept_groups, groups, group_mode == 1,
                     norm_type == 1, renorm == 1, static_cast<float>(scaling), static_cast<float>(epsilon)});
  });
}

OPERATOR(MoeInitRoutingV2, TensorArg x_arg, TensorArg ids_arg, int64_t active, int64_t capacity,
         int64_t experts, int64_t drop_mode, int64_t count_mode, bool /*counts_before_drop*/,
         TensorArg expanded_arg, TensorArg places_arg, TensorArg counts_arg,
         TensorArg /*counts_before_drop_out*/) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    if (drop_mode != 0) lacks("a dropPadMode other than 0");
    REQUIRE(active >= 0 && capacity >= 0 && experts >= 0,
            "activeNum, expertCapacity or expertNum is negative");
    REQUIRE(among(count_mode, {0, 1, 2}), "expertTokensCountOrCumsumFlag must be 0, 1 or 2");
    REQUIRE(count_mode == 0 || experts > 0, "counting needs expertNum");
    const Tensor x = call.input("x", x_arg).of(kFloats).ranked(2);
    const Tensor ids = call.input("expertIdx", ids_arg).of({ACL_INT32}).ranked(2);
    const int64_t pairs = ids.shaped({x[0], ids[1]}).count();
    const int64_t kept = active > 0 ? std::min(active, pairs) : pairs;
    const Tensor expanded =
        call.output("expandedXOut", expanded_arg).of({x.type}).shaped({kept, x[1]}).contiguous();
    const Tensor places =
        call.output("expandedRowIdxOut", places_arg).of({ACL_INT32}).shaped({pairs}).contiguous();
    const Tensor counts =
        count_mode == 0 ? Tensor{} : call.output("expertTokensCountOrCumsumOut", counts_arg);
    counts.of({ACL_INT32}).shaped({experts}).contiguous();
    call.add_workspace(pairs * 4 * size_of(ACL_INT32));
    call.runs([=] {
      const Ints expert_of = ids.indices(counts ? experts : INT32_MAX);
      Ints order = count_to(pairs);
      std::ranges::sort(order, {}, [&](int64_t pair) { return std::pair(expert_of[pair], pair); });
      Ints place_of(pairs);
      Ints tokens(kept);
      for (int64_t i = 0; i < pairs; ++i) place_of[order[i]] = i;
      for (int64_t i = 0; i < kept; ++i) tokens[i] = order[i] / ids[1];
      copy_rows(x, tokens, expanded, count_to(kept));
      places.store(place_of);
      if (!counts) return;
      Ints histogram(experts);
      for (const int64_t expert : expert_of) ++histogram[expert];
      if (count_mode == 1) std::partial_sum(histogram.begin(), histogram.end(), histogram.begin());
      counts.store(histogram);
    });
  });
}

OPERATOR(MoeFinalizeRoutingV2, TensorArg expanded_arg, TensorArg places, TensorArg skip1, TensorArg skip2,
         TensorArg bias, TensorArg scales_arg, TensorArg experts, int64_t drop_mode, TensorArg out_arg) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    if (!among(drop_mode, {0, 2})) lacks("a dropPadMode other than 0 and 2");
    const Tensor x = call.input("expandedX", expanded_arg).of(kFloats).ranked(2);
    if (on_310p()) {
      must_be_null({{"x1", skip1}, {"x2", skip2}, {"bias", bias}, {"expertIdx", experts}});
      REQUIRE(drop_mode == 2 && x[1] % 32 == 0, "on 310P dropPadMode must be 2, and H a multiple of 32");
    }
    REQUIRE((skip1 || !skip2) && (experts || !bias), "x2 needs x1, and bias needs expertIdx");
    const Tensor out = call.output("out", out_arg).of({x.type}).ranked(2).contiguous();
    const Tensor scales = call.optional_input("scales", scales_arg)
                              .of({x.type, x.type == ACL_BF16 ? ACL_FLOAT : x.type})
                              .ranked(2);
    const int64_t k = scales ? scales[1] : 1;
    scales.shaped({out[0], k});
    x.shaped({out[0] * k, out[1]});
    const Tensor biases = call.optional_input("bias", bias).of({x.type}).ranked(2);
    if (biases) biases.shaped({std::max(biases[0], k), out[1]});
    call.runs(Finalizing{x, call.input("expandedRowIdx", places).of({ACL_INT32}).shaped({x[0]}),
                         call.optional_input("x1", skip1).like(out),
                         call.optional_input("x2", skip2).like(out), biases, scales,
                         call.optional_input("expertIdx", experts).of({ACL_INT32}).shaped({out[0], k}), out,
                         drop_mode == 2});
  });
}

}  // namespace moraine::simulator
