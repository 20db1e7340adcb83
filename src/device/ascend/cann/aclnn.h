#pragma once

#include <acl/acl.h>

#include <cstdint>

// The functions of CANN 9.0 that the headers of torch-npu lack. They have C linkage, so beside a toolkit's
// own declarations any difference is a compile error: see toolkit_check.cc.

// NOLINTBEGIN(readability-identifier-naming)
struct aclOpExecutor;
struct aclTensor;
struct aclTensorList;
struct aclScalar;
struct aclIntArray;
using aclnnStatus = int32_t;

extern "C" {

aclTensor* aclCreateTensor(const int64_t* shape, uint64_t rank, aclDataType type, const int64_t* strides,
                           int64_t offset, aclFormat format, const int64_t* storage_shape,
                           uint64_t storage_rank, void* data);
aclTensorList* aclCreateTensorList(const aclTensor* const* tensors, uint64_t size);
aclScalar* aclCreateScalar(void* value, aclDataType type);
aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t size);
aclnnStatus aclDestroyTensor(const aclTensor* tensor);
aclnnStatus aclDestroyTensorList(const aclTensorList* list);  // and its tensors
aclnnStatus aclDestroyScalar(const aclScalar* scalar);
aclnnStatus aclDestroyIntArray(const aclIntArray* array);

// An operator is two calls. The first checks the arguments, and the second queues the work.
#define MORAINE_OPERATOR(name, ...)                                                           \
  aclnnStatus aclnn##name##GetWorkspaceSize(__VA_ARGS__, uint64_t* workspace_bytes,           \
                                            aclOpExecutor** executor);                        \
  aclnnStatus aclnn##name(void* workspace, uint64_t workspace_bytes, aclOpExecutor* executor, \
                          aclrtStream stream)

// Moving and arithmetic.
MORAINE_OPERATOR(InplaceCopy, aclTensor* self, const aclTensor* src);
MORAINE_OPERATOR(Cast, const aclTensor* self, aclDataType dtype, aclTensor* out);
MORAINE_OPERATOR(Add, const aclTensor* self, const aclTensor* other, const aclScalar* alpha, aclTensor* out);
MORAINE_OPERATOR(Mul, const aclTensor* self, const aclTensor* other, aclTensor* out);
MORAINE_OPERATOR(Muls, const aclTensor* self, const aclScalar* other, aclTensor* out);
MORAINE_OPERATOR(Embedding, const aclTensor* weight, const aclTensor* indices, const aclTensor* out);
MORAINE_OPERATOR(IndexSelect, const aclTensor* self, int64_t dim, const aclTensor* index, aclTensor* out);
MORAINE_OPERATOR(Softmax, const aclTensor* self, int64_t dim, aclTensor* out);
MORAINE_OPERATOR(Topk, const aclTensor* self, int64_t k, int64_t dim, bool largest, bool sorted,
                 aclTensor* values, aclTensor* indices);

// Norms and activations.
MORAINE_OPERATOR(RmsNorm, const aclTensor* x, const aclTensor* gamma, double epsilon, const aclTensor* y,
                 const aclTensor* rstd);
MORAINE_OPERATOR(AddRmsNorm, const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma, double epsilon,
                 aclTensor* y, aclTensor* rstd, aclTensor* x);
MORAINE_OPERATOR(LayerNorm, const aclTensor* input, const aclIntArray* normalized_shape,
                 const aclTensor* weight, const aclTensor* bias, double eps, aclTensor* out, aclTensor* mean,
                 aclTensor* rstd);
MORAINE_OPERATOR(AddLayerNorm, const aclTensor* x1, const aclTensor* x2, const aclTensor* gamma,
                 const aclTensor* beta, const aclTensor* bias, double epsilon, bool additional_output,
                 const aclTensor* y, const aclTensor* mean, const aclTensor* rstd, const aclTensor* x);
MORAINE_OPERATOR(SwiGlu, const aclTensor* x, int64_t dim, const aclTensor* out);
MORAINE_OPERATOR(GeluV2, const aclTensor* x, int64_t approximate, aclTensor* y);

// Products.
MORAINE_OPERATOR(Matmul, const aclTensor* self, const aclTensor* mat2, aclTensor* out, int8_t cube_math_type);
MORAINE_OPERATOR(Addmm, const aclTensor* self, const aclTensor* mat1, const aclTensor* mat2,
                 const aclScalar* beta, const aclScalar* alpha, aclTensor* out, int8_t cube_math_type);
MORAINE_OPERATOR(BatchMatMul, const aclTensor* self, const aclTensor* mat2, aclTensor* out,
                 int8_t cube_math_type);
MORAINE_OPERATOR(DynamicQuant, const aclTensor* x, const aclTensor* smooth_scales, const aclTensor* y,
                 const aclTensor* scale);
MORAINE_OPERATOR(AscendQuantV3, const aclTensor* x, const aclTensor* scale, const aclTensor* offset,
                 bool sqrt_mode, const char* round_mode, int32_t dst_type, int32_t axis, const aclTensor* y);
MORAINE_OPERATOR(QuantMatmulV4, const aclTensor* x1, const aclTensor* x2, const aclTensor* scale,
                 const aclTensor* offset, const aclTensor* pertoken_scale, const aclTensor* bias,
                 bool transpose_x1, bool transpose_x2, const aclTensor* out);
MORAINE_OPERATOR(QuantMatmulDequant, const aclTensor* x, const aclTensor* weight,
                 const aclTensor* weight_scale, const aclTensor* bias, const aclTensor* x_scale,
                 const aclTensor* x_offset, const aclTensor* smooth_scale, char* x_quant_mode,
                 bool transpose_weight, const aclTensor* out);
MORAINE_OPERATOR(GroupedMatmulV4, const aclTensorList* x, const aclTensorList* weight,
                 const aclTensorList* bias, const aclTensorList* scale, const aclTensorList* offset,
                 const aclTensorList* antiquant_scale, const aclTensorList* antiquant_offset,
                 const aclTensorList* per_token_scale, const aclTensor* group_list,
                 const aclTensorList* activation_input, const aclTensorList* activation_quant_scale,
                 const aclTensorList* activation_quant_offset, int64_t split_item, int64_t group_type,
                 int64_t group_list_type, int64_t act_type, aclTensorList* out,
                 aclTensorList* activation_feature, aclTensorList* dyn_quant_scale);
MORAINE_OPERATOR(QuantGroupedMatmulDequant, const aclTensor* x, const aclTensor* weight,
                 const aclTensor* weight_scale, const aclTensor* group_list, const aclTensor* bias,
                 const aclTensor* x_scale, const aclTensor* x_offset, const aclTensor* smooth_scale,
                 char* x_quant_mode, bool transpose_weight, const aclTensor* out);

// Attention.
MORAINE_OPERATOR(ApplyRotaryPosEmb, aclTensor* query, aclTensor* key, const aclTensor* cos,
                 const aclTensor* sin, int64_t layout);
MORAINE_OPERATOR(ScatterPaKvCache, const aclTensor* key, aclTensor* key_cache, const aclTensor* slot_mapping,
                 const aclTensor* value, aclTensor* value_cache, const aclTensor* compress_lens,
                 const aclTensor* compress_seq_offset, const aclTensor* seq_lens, char* cache_mode,
                 char* scatter_mode, const aclIntArray* strides, const aclIntArray* offsets);
MORAINE_OPERATOR(FusedInferAttentionScoreV4, const aclTensor* query, const aclTensorList* key,
                 const aclTensorList* value, const aclTensor* pse_shift, const aclTensor* atten_mask,
                 const aclIntArray* actual_seq_lengths, const aclIntArray* actual_seq_lengths_kv,
                 const aclTensor* deq_scale1, const aclTensor* quant_scale1, const aclTensor* deq_scale2,
                 const aclTensor* quant_scale2, const aclTensor* quant_offset2,
                 const aclTensor* antiquant_scale, const aclTensor* antiquant_offset,
                 const aclTensor* block_table, const aclTensor* query_padding_size,
                 const aclTensor* kv_padding_size, const aclTensor* key_antiquant_scale,
                 const aclTensor* key_antiquant_offset, const aclTensor* value_antiquant_scale,
                 const aclTensor* value_antiquant_offset, const aclTensor* key_shared_prefix,
                 const aclTensor* value_shared_prefix, const aclIntArray* actual_shared_prefix_len,
                 const aclTensor* query_rope, const aclTensor* key_rope,
                 const aclTensor* key_rope_antiquant_scale, const aclTensor* dequant_scale_query,
                 const aclTensor* learnable_sink, int64_t num_heads, double scale_value, int64_t pre_tokens,
                 int64_t next_tokens, char* input_layout, int64_t num_key_value_heads, int64_t sparse_mode,
                 int64_t inner_precise, int64_t block_size, int64_t antiquant_mode, bool softmax_lse_flag,
                 int64_t key_antiquant_mode, int64_t value_antiquant_mode, int64_t query_quant_mode,
                 const aclTensor* attention, const aclTensor* softmax_lse);
MORAINE_OPERATOR(IncreFlashAttentionV4, const aclTensor* query, const aclTensorList* key,
                 const aclTensorList* value, const aclTensor* pse_shift, const aclTensor* atten_mask,
                 const aclIntArray* actual_seq_lengths, const aclTensor* dequant_scale1,
                 const aclTensor* quant_scale1, const aclTensor* dequant_scale2,
                 const aclTensor* quant_scale2, const aclTensor* quant_offset2,
                 const aclTensor* antiquant_scale, const aclTensor* antiquant_offset,
                 const aclTensor* blocktable, const aclTensor* kv_padding_size, int64_t num_heads,
                 double scale_value, char* input_layout, int64_t num_key_value_heads, int64_t block_size,
                 int64_t inner_precise, const aclTensor* attention);
MORAINE_OPERATOR(PromptFlashAttentionV3, const aclTensor* query, const aclTensor* key, const aclTensor* value,
                 const aclTensor* pse_shift, const aclTensor* atten_mask,
                 const aclIntArray* actual_seq_lengths, const aclIntArray* actual_seq_lengths_kv,
                 const aclTensor* deq_scale1, const aclTensor* quant_scale1, const aclTensor* deq_scale2,
                 const aclTensor* quant_scale2, const aclTensor* quant_offset2, int64_t num_heads,
                 double scale_value, int64_t pre_tokens, int64_t next_tokens, char* input_layout,
                 int64_t num_key_value_heads, int64_t sparse_mode, int64_t inner_precise,
                 const aclTensor* attention);

// Experts.
MORAINE_OPERATOR(MoeGatingTopK, const aclTensor* x, const aclTensor* bias, int64_t k, int64_t k_group,
                 int64_t group_count, int64_t group_select_mode, int64_t renorm, int64_t norm_type,
                 bool out_flag, double routed_scaling_factor, double eps, const aclTensor* y,
                 const aclTensor* expert_idx, const aclTensor* out);
MORAINE_OPERATOR(MoeInitRoutingV2, const aclTensor* x, const aclTensor* expert_idx, int64_t active_num,
                 int64_t expert_capacity, int64_t expert_num, int64_t drop_pad_mode,
                 int64_t expert_tokens_count_or_cumsum_flag, bool expert_tokens_before_capacity_flag,
                 const aclTensor* expanded_x, const aclTensor* expanded_row_idx,
                 const aclTensor* expert_tokens_count_or_cumsum,
                 const aclTensor* expert_tokens_before_capacity);
MORAINE_OPERATOR(MoeFinalizeRoutingV2, const aclTensor* expanded_x, const aclTensor* expanded_row_idx,
                 const aclTensor* x1, const aclTensor* x2, const aclTensor* bias, const aclTensor* scales,
                 const aclTensor* expert_idx, int64_t drop_pad_mode, const aclTensor* out);
MORAINE_OPERATOR(MoeDistributeDispatchV2, const aclTensor* x, const aclTensor* expert_ids,
                 const aclTensor* scales, const aclTensor* x_active_mask, const aclTensor* expert_scales,
                 const char* group_ep, int64_t ep_world_size, int64_t ep_rank_id, int64_t moe_expert_num,
                 const char* group_tp, int64_t tp_world_size, int64_t tp_rank_id, int64_t expert_shard_type,
                 int64_t shared_expert_num, int64_t shared_expert_rank_num, int64_t quant_mode,
                 int64_t global_bs, int64_t expert_token_nums_type, const char* comm_alg, aclTensor* expand_x,
                 aclTensor* dynamic_scales, aclTensor* assist_info_for_combine, aclTensor* expert_token_nums,
                 aclTensor* ep_recv_counts, aclTensor* tp_recv_counts, aclTensor* expand_scales);
MORAINE_OPERATOR(MoeDistributeCombineV2, const aclTensor* expand_x, const aclTensor* expert_ids,
                 const aclTensor* assist_info_for_combine, const aclTensor* ep_send_counts,
                 const aclTensor* expert_scales, const aclTensor* tp_send_counts,
                 const aclTensor* x_active_mask, const aclTensor* activation_scale,
                 const aclTensor* weight_scale, const aclTensor* group_list, const aclTensor* expand_scales,
                 const aclTensor* shared_expert_x, const char* group_ep, int64_t ep_world_size,
                 int64_t ep_rank_id, int64_t moe_expert_num, const char* group_tp, int64_t tp_world_size,
                 int64_t tp_rank_id, int64_t expert_shard_type, int64_t shared_expert_num,
                 int64_t shared_expert_rank_num, int64_t global_bs, int64_t out_dtype,
                 int64_t comm_quant_mode, int64_t group_list_type, const char* comm_alg, aclTensor* x);

#undef MORAINE_OPERATOR

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
