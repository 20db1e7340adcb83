#include "device/cuda/weights.h"

#include <algorithm>
#include <atomic>
#include <deque>

#include "base/progress.h"
#include "device/cuda/coded_layout.h"
#include "device/host_experts.h"

namespace moraine::cuda {
namespace {

// Enough to hide the cost of a copy, and little enough for every thread to hold.
constexpr int kWeightsPerUpload = 1 << 21;

// Where the parts of a matrix lie, from its start.
struct MatrixPlaces {
  explicit MatrixPlaces(const Matrix& matrix)
      : coded(CodedLayout::of(matrix)),
        type(coded ? Type::coded : type_of(matrix.format.element)),
        row_bytes(coded ? coded->row_bytes
                        : int64_t{round_up(matrix.inputs, kInputStep)} * bits_of(type) / 8),
        num_groups(matrix.format.num_groups(matrix.inputs)) {
    const int64_t per_output = int64_t{matrix.outputs} * 4;
    scales = (coded ? round_up(matrix.outputs, CodingView::kPanelRows) : matrix.outputs) * row_bytes;
    offsets = scales + (!coded && matrix.format.has_scales() ? per_output * num_groups : 0);
    sum_bias = offsets + (!coded && matrix.format.has_offsets ? per_output * num_groups : 0);
    bias = sum_bias + (!coded && matrix.format.input.kind != InputQuantization::Kind::none ? per_output : 0);
    end = round_up(bias + per_output, Memory::kAlignment);
  }

  std::optional<CodedLayout> coded;  // which has the scales among the values
  Type type;
  int64_t row_bytes;
  int num_groups;
  int64_t scales, offsets, sum_bias, bias, end;
};

// A matrix on its way. Whether it has biases shows only as it is read.
class MatrixUpload {
 public:
  MatrixUpload(const Matrix& matrix, std::byte* start, bool is_on_host = false)
      : matrix_(matrix), places_(matrix), start_(start), is_on_host_(is_on_host) {}

  const Matrix& matrix() const { return matrix_; }

  // Gives each piece of these outputs to write(place, bytes). They start a panel. Several threads may each
  // take some.
  template <typename Write>
  void lay_out(Range outputs, const Write& write) {
    const MatrixRows rows = matrix_.read(outputs);
    const auto put = [&]<typename T>(const std::vector<T>& values, int64_t place) {
      const std::span bytes = std::as_bytes(std::span(values));
      write(place + std::ssize(bytes) / outputs.size() * outputs.begin, bytes);
    };
    put(rows.bias, places_.bias);
    if (!rows.bias.empty()) has_bias_ = true;
    if (places_.coded) {
      return write(outputs.begin * places_.row_bytes, places_.coded->panels(rows, matrix_, outputs.size()));
    }
    const bool is_as_run = !has_four_bits(matrix_.format.element) && matrix_.inputs % kInputStep == 0;
    is_as_run ? put(rows.values, 0) : put(packed(rows.values, outputs.size()), 0);
    put(rows.scales, places_.scales);
    put(rows.offsets, places_.offsets);
    put(rows.sum_bias, places_.sum_bias);
    if (!rows.sum_bias.empty()) has_sum_bias_ = true;
  }

  void upload(const Context& context, Range outputs) {
    lay_out(outputs, [&](int64_t place, std::span<const std::byte> bytes) {
      if (!is_on_host_) return context.upload(start_ + place, bytes);
      std::ranges::copy(bytes, start_ + place);
    });
  }

  MatrixView view() const {
    const MatrixFormat& format = matrix_.format;
    const auto floats = [this](bool are_there, int64_t place) {
      return are_there ? reinterpret_cast<const float*>(start_ + place) : nullptr;
    };
    return {.values = start_,
            .scales = floats(!places_.coded && format.has_scales(), places_.scales),
            .offsets = floats(!places_.coded && format.has_offsets, places_.offsets),
            .sum_bias = has_sum_bias_ ? reinterpret_cast<const int*>(start_ + places_.sum_bias) : nullptr,
            .bias = floats(has_bias_, places_.bias),
            .row_bytes = places_.row_bytes,
            .type = places_.type,
            .outputs = matrix_.outputs,
            .group_size = format.group_size > 0 ? format.group_size : matrix_.inputs,
            .num_groups = places_.num_groups,
            .is_rotated = format.input.rotate,
            .coding = places_.coded ? places_.coded->view : CodingView()};
  }

 private:
  // Padded, and with two codes of four bits in a byte, the earlier one low.
  std::vector<std::byte> packed(const std::vector<std::byte>& values, int num_rows) const {
    const int64_t given = std::ssize(values) / num_rows;
    std::vector<std::byte> rows(num_rows * places_.row_bytes);
    for (int row = 0; row < num_rows; ++row) {
      const std::byte* from = values.data() + row * given;
      std::byte* to = rows.data() + row * places_.row_bytes;
      if (has_four_bits(matrix_.format.element)) {
        for (int i = 0; i < given; ++i) to[i / 2] |= (from[i] & std::byte{15}) << (i % 2 * 4);
      } else {
        std::copy_n(from, given, to);
      }
    }
    return rows;
  }

  const Matrix& matrix_;
  MatrixPlaces places_;
  std::byte* start_;
  bool is_on_host_;
  std::atomic<bool> has_sum_bias_ = false;
  std::atomic<bool> has_bias_ = false;
};

using Uploads = std::map<MatrixId, std::deque<MatrixUpload>>;  // by the first of each set

void upload_all(const Context& context, Uploads& uploads, ThreadPool& pool) {
  int64_t total_bytes = 0;
  std::vector<std::pair<MatrixUpload*, Range>> pieces;
  for (auto& [first_id, set] : uploads) {
    for (MatrixUpload& upload : set) {
      total_bytes += matrix_bytes(upload.matrix());
      const int size = round_up(ceil_div(kWeightsPerUpload, upload.matrix().inputs), CodingView::kPanelRows);
      for (int first = 0; first < upload.matrix().outputs; first += size) {
        pieces.emplace_back(&upload, Range{first, std::min(first + size, upload.matrix().outputs)});
      }
    }
  }
  Progress progress("loading weights", total_bytes, Progress::Unit::bytes);
  pool.for_each(static_cast<int>(pieces.size()), [&](int index, int /*thread*/) {
    const auto [upload, outputs] = pieces[index];
    upload->upload(context, outputs);
    progress.advance(matrix_bytes(upload->matrix()) / upload->matrix().outputs * outputs.size());
  });
}

}  // namespace

Type type_of(Element element) {
  switch (element) {
    case Element::f32: return Type::f32;
    case Element::bf16: return Type::bf16;
    case Element::f16: return Type::f16;
    case Element::fp8: return Type::fp8;
    case Element::int8: return Type::int8;
    case Element::int4: return Type::int4;
    case Element::fp4: return Type::fp4;
    case Element::int16:
    case Element::blocks: break;
  }
  throw std::logic_error("int16 and blocks have no plain rows on a GPU");
}

Type type_of(DType floats) {
  if (floats == DType::f32) return Type::f32;
  return floats == DType::bf16 ? Type::bf16 : Type::f16;
}

int bits_of(Type type) {
  if (type == Type::f32) return 32;
  if (type == Type::bf16 || type == Type::f16) return 16;
  return type == Type::int4 || type == Type::fp4 ? 4 : 8;
}

int64_t stored_bytes(const Matrix& matrix) { return MatrixPlaces(matrix).end; }

MatrixView lay_out(const Matrix& matrix, std::byte* image, std::byte* destination) {
  MatrixUpload upload(matrix, destination);
  upload.lay_out({0, matrix.outputs}, [image](int64_t place, std::span<const std::byte> bytes) {
    std::ranges::copy(bytes, image + place);
  });
  return upload.view();
}

WeightStore::WeightStore(const Context& context, const Graph& graph, ThreadPool& pool,
                         const WeightStore* lender)
    : context_(context) {
  Uploads uploads;
  for (const Node& node : graph.nodes) {
    const std::span ids = matrices_read(node.op);
    if (ids.empty() || uploads.contains(ids[0])) continue;
    const bool is_borrowed = graph.borrowed.contains(ids[0]);
    if (is_borrowed && graph.borrowed.at(ids[0]) == kOnTheHost) {
      // With unified addressing, kernels read pinned memory through its own address.
      const Matrix& table = graph.matrices[ids[0]];
      const Memory& rows = memory_.emplace_back(Memory::pinned(stored_bytes(table), "an n-gram table"));
      uploads[ids[0]].emplace_back(table, rows.data(), /*is_on_host=*/true);
      continue;
    }
    if (is_borrowed && lender != nullptr) {
      sets_[ids[0]] = lender->sets_.at(graph.borrowed.at(ids[0]));
      continue;
    }
    int64_t bytes = 0;
    for (const MatrixId id : ids) bytes += stored_bytes(graph.matrices[id]);
    std::byte* next = memory_.emplace_back(Memory::on_gpu(bytes, "the weights")).data();
    context.fill(next, 0, bytes);  // for the biases that only some rows have
    for (const MatrixId id : ids) {
      uploads[ids[0]].emplace_back(graph.matrices[id], next);
      next += stored_bytes(graph.matrices[id]);
    }
  }
  upload_all(context, uploads, pool);
  for (const auto& [first_id, set] : uploads) {
    std::vector<MatrixView> views(set.size());
    std::ranges::transform(set, views.begin(), &MatrixUpload::view);
    sets_[first_id] = {keep(views), views[0]};
  }
}

NormView WeightStore::keep(const std::optional<Norm>& norm) {
  if (!norm) return {};
  return {keep(norm->gain.read()), keep(norm->bias), norm->epsilon, norm->centered};
}

const std::byte* WeightStore::keep_bytes(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  std::byte* const copy = memory_.emplace_back(Memory::on_gpu(std::ssize(bytes), "the weights")).data();
  context_.upload(copy, bytes);
  return copy;
}

}  // namespace moraine::cuda
