#pragma once

#include <acl/acl.h>

#include <cstdint>

// The functions of CANN 9.0 that the headers of torch-npu lack. They have C linkage, so beside a toolkit's own
// declarations any difference is a compile error: see toolkit_check.cc.

// NOLINTBEGIN(readability-identifier-naming)
struct aclOpExecutor;
struct aclTensor;
struct aclTensorList;
struct aclScalar;
struct aclIntArray;

namespace moraine::ascend::cann {

using Status = int32_t;
using In = const aclTensor*;  // some operators declare their outputs so too
using Out = aclTensor*;
using InList = const aclTensorList*;
using OutList = aclTensorList*;
using Ints = const aclIntArray*;
using Number = const aclScalar*;

extern "C" {

Out aclCreateTensor(const int64_t* shape, uint64_t rank, aclDataType type, const int64_t* strides, int64_t offset, aclFormat format, const int64_t* storage_shape, uint64_t storage_rank, void* data);
OutList aclCreateTensorList(const In* tensors, uint64_t size);
aclScalar* aclCreateScalar(void* value, aclDataType type);
aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t size);
Status aclDestroyTensor(In tensor);
Status aclDestroyTensorList(InList list);  // and its tensors
Status aclDestroyScalar(Number scalar);
Status aclDestroyIntArray(Ints array);

// An operator is two calls. The first checks the arguments, and the second queues the work.
#define MORAINE_OPERATOR(name, ...)                                                                   \
  Status aclnn##name##GetWorkspaceSize(__VA_ARGS__, uint64_t* workspace_bytes, aclOpExecutor** executor); \
  Status aclnn##name(void* workspace, uint64_t workspace_bytes, aclOpExecutor* executor, aclrtStream stream)

// Moving and arithmetic.
MORAINE_OPERATOR(InplaceCopy, Out self, In src);
MORAINE_OPERATOR(Cast, In self, aclDataType dtype, Out out);
MORAINE_OPERATOR(Add, In self, In other, Number alpha, Out out);
MORAINE_OPERATOR(Mul, In self, In other, Out out);
MORAINE_OPERATOR(Muls, In self, Number other, Out out);
MORAINE_OPERATOR(Embedding, In weight, In indices, In out);
MORAINE_OPERATOR(IndexSelect, In self, int64_t dim, In index, Out out);
MORAINE_OPERATOR(Softmax, In self, int64_t dim, Out out);
MORAINE_OPERATOR(Topk, In self, int64_t k, int64_t dim, bool largest, bool sorted, Out values, Out indices);

// Norms and activations.
MORAINE_OPERATOR(RmsNorm, In x, In gamma, double epsilon, In y, In rstd);
MORAINE_OPERATOR(AddRmsNorm, In x1, In x2, In gamma, double epsilon, Out y, Out rstd, Out x);
MORAINE_OPERATOR(LayerNorm, In input, Ints normalized_shape, In weight, In bias, double eps, Out out, Out mean, Out rstd);
MORAINE_OPERATOR(AddLayerNorm, In x1, In x2, In gamma, In beta, In bias, double epsilon, bool additional_output, In y, In mean, In rstd, In x);
MORAINE_OPERATOR(SwiGlu, In x, int64_t dim, In out);
MORAINE_OPERATOR(GeluV2, In x, int64_t approximate, Out y);

// Products.
MORAINE_OPERATOR(Matmul, In self, In mat2, Out out, int8_t cube_math_type);
MORAINE_OPERATOR(Addmm, In self, In mat1, In mat2, Number beta, Number alpha, Out out, int8_t cube_math_type);
MORAINE_OPERATOR(BatchMatMul, In self, In mat2, Out out, int8_t cube_math_type);
MORAINE_OPERATOR(DynamicQuant, In x, In smooth_scales, In y, In scale);
MORAINE_OPERATOR(AscendQuantV3, In x, In scale, In offset, bool sqrt_mode, const char* round_mode, int32_t dst_type, int32_t axis, In y);
MORAINE_OPERATOR(QuantMatmulV4, In x1, In x2, In scale, In offset, In pertoken_scale, In bias, bool transpose_x1, bool transpose_x2, In out);
MORAINE_OPERATOR(QuantMatmulDequant, In x, In weight, In weight_scale, In bias, In x_scale, In x_offset, In smooth_scale, char* x_quant_mode, bool transpose_weight, In out);
MORAINE_OPERATOR(GroupedMatmulV4, InList x, InList weight, InList bias, InList scale, InList offset, InList antiquant_scale, InList antiquant_offset, InList per_token_scale, In group_list, InList activation_input, InList activation_quant_scale, InList activation_quant_offset, int64_t split_item, int64_t group_type, int64_t group_list_type, int64_t act_type, OutList out, OutList activation_feature, OutList dyn_quant_scale);
MORAINE_OPERATOR(QuantGroupedMatmulDequant, In x, In weight, In weight_scale, In group_list, In bias, In x_scale, In x_offset, In smooth_scale, char* x_quant_mode, bool transpose_weight, In out);

// Attention.
MORAINE_OPERATOR(ApplyRotaryPosEmb, Out query, Out key, In cos, In sin, int64_t layout);
MORAINE_OPERATOR(ScatterPaKvCache, In key, Out key_cache, In slot_mapping, In value, Out value_cache, In compress_lens, In compress_seq_offset, In seq_lens, char* cache_mode, char* scatter_mode, Ints strides, Ints offsets);
MORAINE_OPERATOR(FusedInferAttentionScoreV4, In query, InList key, InList value, In pse_shift, In atten_mask, Ints actual_seq_lengths, Ints actual_seq_lengths_kv, In deq_scale1, In quant_scale1, In deq_scale2, In quant_scale2, In quant_offset2, In antiquant_scale, In antiquant_offset, In block_table, In query_padding_size, In kv_padding_size, In key_antiquant_scale, In key_antiquant_offset, In value_antiquant_scale, In value_antiquant_offset, In key_shared_prefix, In value_shared_prefix, Ints actual_shared_prefix_len, In query_rope, In key_rope, In key_rope_antiquant_scale, In dequant_scale_query, In learnable_sink, int64_t num_heads, double scale_value, int64_t pre_tokens, int64_t next_tokens, char* input_layout, int64_t num_key_value_heads, int64_t sparse_mode, int64_t inner_precise, int64_t block_size, int64_t antiquant_mode, bool softmax_lse_flag, int64_t key_antiquant_mode, int64_t value_antiquant_mode, int64_t query_quant_mode, In attention, In softmax_lse);
MORAINE_OPERATOR(IncreFlashAttentionV4, In query, InList key, InList value, In pse_shift, In atten_mask, Ints actual_seq_lengths, In dequant_scale1, In quant_scale1, In dequant_scale2, In quant_scale2, In quant_offset2, In antiquant_scale, In antiquant_offset, In blocktable, In kv_padding_size, int64_t num_heads, double scale_value, char* input_layout, int64_t num_key_value_heads, int64_t block_size, int64_t inner_precise, In attention);
MORAINE_OPERATOR(PromptFlashAttentionV3, In query, In key, In value, In pse_shift, In atten_mask, Ints actual_seq_lengths, Ints actual_seq_lengths_kv, In deq_scale1, In quant_scale1, In deq_scale2, In quant_scale2, In quant_offset2, int64_t num_heads, double scale_value, int64_t pre_tokens, int64_t next_tokens, char* input_layout, int64_t num_key_value_heads, int64_t sparse_mode, int64_t inner_precise, In attention);

// Experts.
MORAINE_OPERATOR(MoeGatingTopK, In x, In bias, int64_t k, int64_t k_group, int64_t group_count, int64_t group_select_mode, int64_t renorm, int64_t norm_type, bool out_flag, double routed_scaling_factor, double eps, In y, In expert_idx, In out);
MORAINE_OPERATOR(MoeInitRoutingV2, In x, In expert_idx, int64_t active_num, int64_t expert_capacity, int64_t expert_num, int64_t drop_pad_mode, int64_t expert_tokens_count_or_cumsum_flag, bool expert_tokens_before_capacity_flag, In expanded_x, In expanded_row_idx, In expert_tokens_count_or_cumsum, In expert_tokens_before_capacity);
MORAINE_OPERATOR(MoeFinalizeRoutingV2, In expanded_x, In expanded_row_idx, In x1, In x2, In bias, In scales, In expert_idx, int64_t drop_pad_mode, In out);
MORAINE_OPERATOR(MoeDistributeDispatchV2, In x, In expert_ids, In scales, In x_active_mask, In expert_scales, const char* group_ep, int64_t ep_world_size, int64_t ep_rank_id, int64_t moe_expert_num, const char* group_tp, int64_t tp_world_size, int64_t tp_rank_id, int64_t expert_shard_type, int64_t shared_expert_num, int64_t shared_expert_rank_num, int64_t quant_mode, int64_t global_bs, int64_t expert_token_nums_type, const char* comm_alg, Out expand_x, Out dynamic_scales, Out assist_info_for_combine, Out expert_token_nums, Out ep_recv_counts, Out tp_recv_counts, Out expand_scales);
MORAINE_OPERATOR(MoeDistributeCombineV2, In expand_x, In expert_ids, In assist_info_for_combine, In ep_send_counts, In expert_scales, In tp_send_counts, In x_active_mask, In activation_scale, In weight_scale, In group_list, In expand_scales, In shared_expert_x, const char* group_ep, int64_t ep_world_size, int64_t ep_rank_id, int64_t moe_expert_num, const char* group_tp, int64_t tp_world_size, int64_t tp_rank_id, int64_t expert_shard_type, int64_t shared_expert_num, int64_t shared_expert_rank_num, int64_t global_bs, int64_t out_dtype, int64_t comm_quant_mode, int64_t group_list_type, const char* comm_alg, Out x);

#undef MORAINE_OPERATOR

}  // extern "C"

}  // namespace moraine::ascend::cann
// NOLINTEND(readability-identifier-naming)
