#pragma once

#include "api/fields.h"
#include "api/job.h"
#include "api/served_model.h"

// A model that embeds gives the cosine of a query and a document. Any other reads the two together.
namespace moraine::pooling {

// /v1/score
PoolingJob read_score(ServedModel& model, const Fields& request);

// /v1/rerank
PoolingJob read_rerank(ServedModel& model, const Fields& request);

}  // namespace moraine::pooling
