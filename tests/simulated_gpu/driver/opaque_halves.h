// Include this before cuBLAS's or NCCL's header. They pull in CUDA's small float types, which need the full toolkit.
#pragma once

#define __CUDA_FP16_H__
#define __CUDA_BF16_H__
#define __CUDA_FP8_H__

struct __half;
struct __nv_bfloat16;
