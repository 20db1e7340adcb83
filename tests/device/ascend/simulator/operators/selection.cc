#include <algorithm>

#include "device/ascend/simulator/operators/call.h"

namespace moraine::simulator {

OPERATOR(Embedding, TensorArg weight_arg, TensorArg indices_arg, TensorArg out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor weight = call.input("weight", weight_arg).ranked(2);
    const Tensor indices = call.input("indices", indices_arg).of(kIndices);
    Dims shape = indices.shape;
    shape.push_back(weight[1]);
    Tensor y = call.output("out", out).of({weight.type}).shaped(shape);
    if (y.rank() != 2) {
      if (!y.is_contiguous()) lacks("a strided out for indices that are not a vector");
      y = y.reshaped({indices.count(), weight[1]});
    }
    call.runs([=] { copy_rows(weight, indices.indices(weight[0]), y, count_to(y[0])); });
  });
}

OPERATOR(IndexSelect, TensorArg self, int64_t dim, TensorArg index_arg, TensorArg out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor x = call.input("self", self);
    const Tensor index = call.input("index", index_arg).of(kIndices).ranked(0, 1);
    const Tensor y = call.output("out", out).of({x.type}).shaped(with(x.shape, x.axis(dim), index.count()));
    call.runs([=] {
      copy_rows(x.transposed(0, dim), index.indices(x[dim]), y.transposed(0, dim), count_to(y[dim]));
    });
  });
}

OPERATOR(Softmax, TensorArg self, int64_t dim, TensorArg out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor x = call.input("self", self).of(kFloats);
    const Tensor y = call.output("out", out).of(kFloats).shaped(x.shape);
    call.runs([=, width = x[dim]] {
      Floats values = x.transposed(dim, -1).floats();
      for (size_t row = 0; row < values.size(); row += width) softmax(std::span(values).subspan(row, width));
      if (x.type != y.type) round_to(x.type, values);
      y.transposed(dim, -1).store(values);
    });
  });
}

OPERATOR(Topk, TensorArg self, int64_t k, int64_t dim, bool descending, bool sorted, TensorArg values_out,
         TensorArg indices_out) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    const Tensor x = call.input("self", self);
    if (!is_float(x.type)) lacks("Topk of integers");
    REQUIRE(k >= 0 && k <= x[dim], "k is ", k, ", outside [0, ", x[dim], "]");
    REQUIRE(sorted, "sorted must be true");
    const Tensor values = call.output("valuesOut", values_out).of({x.type}).shaped(with(x.shape, dim, k));
    const Tensor indices = call.output("indicesOut", indices_out).of({ACL_INT64}).shaped(values.shape);
    call.runs([=, width = x[dim], sign = descending ? 1.0F : -1.0F] {
      Floats keys = x.transposed(dim, -1).floats();
      for (float& key : keys) key *= sign;
      Floats best;
      Ints places;
      for (size_t row = 0; row < keys.size(); row += width) {
        for (const int64_t place : largest(std::span(keys).subspan(row, width), k)) {
          best.push_back(keys[row + place] * sign);
          places.push_back(place);
        }
      }
      values.transposed(dim, -1).store(best);
      indices.transposed(dim, -1).store(places);
    });
  });
}

// Values may have another head size than keys, as the document's second case and the tiling allow.
OPERATOR(ScatterPaKvCache, TensorArg key_arg, TensorArg key_cache_arg, TensorArg slots_arg,
         TensorArg value_arg, TensorArg value_cache_arg, TensorArg compress_lengths,
         TensorArg compress_offsets, TensorArg lengths, const char* cache_mode, const char* scatter_mode,
         IntsArg /*strides*/, IntsArg /*offsets*/) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    not_on_310p();
    if (text_or(cache_mode, "Norm") != "Norm") lacks(join({"cacheMode '", cache_mode, "'"}));
    if (text_or(scatter_mode, "None") != "None") lacks(join({"scatterMode '", scatter_mode, "'"}));
    must_be_null(
        {{"compressLens", compress_lengths}, {"compressSeqOffset", compress_offsets}, {"seqLens", lengths}});
    const Tensor key =
        call.input("key", key_arg).of({ACL_FLOAT16, ACL_BF16, ACL_INT8}).ranked(3).contiguous();
    const Tensor keys = call.output("keyCacheRef", key_cache_arg).of({key.type}).ranked(4).contiguous();
    keys.shaped({keys[0], keys[1], key[1], key[2]});
    const Tensor slots = call.input("slotMapping", slots_arg).of(kIndices).shaped({key[0]}).contiguous();
    const Tensor value = call.input("value", value_arg).of({key.type}).contiguous();
    const Tensor values = call.output("valueCacheRef", value_cache_arg).of({key.type}).contiguous();
    const bool has_values = value.rank() > 0 || values.rank() > 0;
    if (has_values) {
      value.ranked(3).shaped(with(key.shape, 2, value[2]));
      values.shaped(with(keys.shape, 3, value[2]));
    }
    const int64_t capacity = keys[0] * keys[1];
    REQUIRE(key[0] <= capacity, "there are more tokens than slots");
    call.runs([=] {
      const Ints places = slots.indices(capacity);
      Ints sorted = places;
      std::ranges::sort(sorted);
      const auto twice = std::ranges::adjacent_find(sorted);
      REQUIRE(twice == sorted.end(), "slotMapping holds ", *twice, " twice");
      copy_rows(key, count_to(key[0]), keys.reshaped(with(key.shape, 0, capacity)), places);
      if (has_values) {
        copy_rows(value, count_to(key[0]), values.reshaped(with(value.shape, 0, capacity)), places);
      }
    });
  });
}

}  // namespace moraine::simulator
