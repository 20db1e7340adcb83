#pragma once

#include "device/cuda/kernels/attention.cuh"
#include "device/cuda/kernels/cache_write.cuh"
#include "device/cuda/kernels/delta_rule.cuh"
#include "device/cuda/kernels/exchange.cuh"
#include "device/cuda/kernels/products.cuh"
#include "device/cuda/kernels/routing.cuh"
#include "device/cuda/kernels/rows.cuh"
#include "device/cuda/kernels/sampling.cuh"
