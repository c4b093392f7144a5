// The CUDA runtime: which devices there are.

#include <cstring>

#include "driver.h"

using namespace simulated;

constexpr int CUDA_13 = 13000;

EXPORT const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInitializationError: return "initialization error";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorNotReady: return "device not ready";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    default: return "not simulated";
  }
}

EXPORT cudaError_t cudaDriverGetVersion(int *version) {
  *version = CUDA_13;
  return cudaSuccess;
}

EXPORT cudaError_t cudaRuntimeGetVersion(int *version) { return cudaDriverGetVersion(version); }

EXPORT cudaError_t cudaGetDeviceCount(int *count) {
  *count = 0;
  REQUIRE_DRIVER();
  *count = devices().size();
  return cudaSuccess;
}

EXPORT cudaError_t cudaGetDevice(int *device) {
  REQUIRE_DRIVER();
  *device = current_device;
  return cudaSuccess;
}

EXPORT cudaError_t cudaSetDevice(int device) {
  REQUIRE_DRIVER();
  if (device < 0 || device >= static_cast<int>(devices().size())) return fail(cudaErrorInvalidDevice);
  current_device = device;
  return cudaSuccess;
}

EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
  REQUIRE_DRIVER();
  const Card &card = devices().at(device);
  *properties = {};
  strncpy(properties->name, card.name.c_str(), sizeof properties->name - 1);
  properties->uuid.bytes[15] = card.uuid_byte();
  properties->major = card.generation;
  properties->minor = card.generation < 8 ? 5 : 0;
  properties->totalGlobalMem = card.memory_bytes;
  // torch sizes its grids by these. They are an A100's.
  properties->warpSize = 32;
  properties->multiProcessorCount = 108;
  properties->maxThreadsPerBlock = 1024;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->maxBlocksPerMultiProcessor = 32;
  properties->regsPerMultiprocessor = 65536;
  properties->regsPerBlock = 65536;
  properties->sharedMemPerBlock = 49152;
  properties->sharedMemPerMultiprocessor = 167936;
  for (int axis = 0; axis < 3; axis++) {
    properties->maxThreadsDim[axis] = 1024;
    properties->maxGridSize[axis] = axis == 0 ? 2147483647 : 65535;
  }
  return cudaSuccess;
}

EXPORT cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr, int) {
  REQUIRE_DRIVER();
  *value = 1024;  // fits each limit that torch asks for
  return cudaSuccess;
}

EXPORT cudaError_t cudaDeviceCanAccessPeer(int *can, int, int) {
  REQUIRE_DRIVER();
  *can = 0;
  return cudaSuccess;
}

EXPORT cudaError_t cudaDeviceSynchronize() {
  REQUIRE_DRIVER();
  return wait_until(device_free_at(), Call::DeviceSynchronize);
}
