#pragma once

#include "api/fields.h"
#include "api/job.h"
#include "api/served_model.h"

namespace moraine::pooling {

// /v1/embeddings
PoolingJob read_embeddings(ServedModel& model, const Fields& request);

}  // namespace moraine::pooling
