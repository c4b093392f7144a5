// The CUDA runtime's launches, and cuBLAS. A kernel takes time by its blocks, and a product by its operations.

#include "opaque_halves.h"

#include <cublas_v2.h>

#include <cstring>
#include <unordered_map>

#include "driver.h"

using namespace simulated;

namespace {

constexpr double CYCLES_PER_SECOND = 1e9;  // of torch.cuda._sleep, on either card

auto &kernel_names = *new std::unordered_map<const void *, const char *>;

// What `kernel<<<grid, block, shared, stream>>>` leaves for the launch that follows it.
struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local Configuration configuration;

}  // namespace

// Each library tells the runtime the names of its kernels as it loads.
EXPORT void __cudaRegisterFunction(void **, const char *function, char *, const char *name) {
  kernel_names[function] = name;
}

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configuration = {grid, block, shared_bytes, stream};
  return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, cudaStream_t *stream) {
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *stream = configuration.stream;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaGetKernel(const void **kernel, const void *function) {
  *kernel = function;
  return cudaSuccess;
}

EXPORT cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3, void **arguments, size_t,
                                    cudaStream_t stream) {
  REQUIRE_DRIVER();
  const auto known = kernel_names.find(function);
  const char *name = known == kernel_names.end() ? "kernel" : known->second;
  if (strstr(name, "spin_kernel")) {
    const int64_t cycles = *static_cast<int64_t *>(arguments[0]);
    enqueue(stream_of(stream), {cycles / CYCLES_PER_SECOND, name}, Call::LaunchKernel);
  } else {
    launch_blocks(stream, name, 1.0 * grid.x * grid.y * grid.z);
  }
  return cudaSuccess;
}

EXPORT cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                      size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

EXPORT cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int) { return cudaSuccess; }

EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  return cudaSuccess;
}

EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *, int, size_t,
                                                                          unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

// cuBLAS: enough for mm, addmm, bmm, mv and dot. DISABLE_ADDMM_CUDA_LT=1 keeps torch from cuBLASLt.

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

static cublasStatus_t product(cublasHandle_t handle, double multiplications, cudaDataType type = CUDA_R_32F) {
  const bool half_precision = type == CUDA_R_16F || type == CUDA_R_16BF;
  launch_product(handle->stream, 2 * multiplications, half_precision, handle->math == CUBLAS_TF32_TENSOR_OP_MATH);
  return CUBLAS_STATUS_SUCCESS;
}

EXPORT cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

EXPORT cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

EXPORT cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  handle->math = math;
  return CUBLAS_STATUS_SUCCESS;
}

EXPORT cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *math) {
  *math = handle->math;
  return CUBLAS_STATUS_SUCCESS;
}

EXPORT cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
EXPORT cublasStatus_t cublasSetWorkspace(cublasHandle_t, void *, size_t) { return CUBLAS_STATUS_SUCCESS; }
EXPORT cublasStatus_t cublasSetPointerMode(cublasHandle_t, cublasPointerMode_t) { return CUBLAS_STATUS_SUCCESS; }
EXPORT cublasStatus_t cublasGetPointerMode(cublasHandle_t, cublasPointerMode_t *) { return CUBLAS_STATUS_SUCCESS; }

EXPORT cublasStatus_t cublasSdot(cublasHandle_t handle, int n, const float *, int, const float *, int, float *) {
  return product(handle, n);
}

EXPORT cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t, int m, int n, const float *,
                                  const float *, int, const float *, int, const float *, float *, int) {
  return product(handle, 1.0 * m * n);
}

EXPORT cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                                  const float *, const float *, int, const float *, int, const float *, float *, int) {
  return product(handle, 1.0 * m * n * k);
}

EXPORT cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m,
                                                int n, int k, const float *, const float *, int, long long,
                                                const float *, int, long long, const float *, float *, int, long long,
                                                int batches) {
  return product(handle, 1.0 * m * n * k * batches);
}

EXPORT cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m, int n, int k,
                                   const void *, const void *, cudaDataType type, int, const void *, cudaDataType, int,
                                   const void *, void *, cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t) {
  return product(handle, 1.0 * m * n * k, type);
}

EXPORT cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t, cublasOperation_t, int m,
                                                 int n, int k, const void *, const void *, cudaDataType type, int,
                                                 long long, const void *, cudaDataType, int, long long, const void *,
                                                 void *, cudaDataType, int, long long, int batches,
                                                 cublasComputeType_t, cublasGemmAlgo_t) {
  return product(handle, 1.0 * m * n * k * batches, type);
}
