// One process's view of the simulated cards: its devices, and a queue of work for each stream.
//
// Work computes nothing here; it only takes time. Each piece is given its start and end at the moment when it is
// queued, so there is no thread behind a device: waiting for it is sleeping until a known time.
#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <mutex>
#include <vector>

#include "cards.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

// How a call of the runtime begins. It fails in a forked child, and where no device is visible.
#define REQUIRE_DRIVER() \
  if (cudaError_t error = simulated::start_driver()) return simulated::fail(error)

namespace simulated {

// The numbers by which CUPTI knows the runtime's calls.
enum class Call {
  Malloc = 20,
  Free = 22,
  MemcpyAsync = 41,
  StreamSynchronize = 131,
  EventSynchronize = 137,
  DeviceSynchronize = 165,
  LaunchKernel = 211,
  GraphLaunch = 311,
};

struct Work {
  double seconds;
  const char *kernel = nullptr;  // null for a copy
  cudaMemcpyKind direction = cudaMemcpyDefault;
  size_t bytes = 0;
  bool pageable = false;
};

struct Graph {
  std::vector<Work> work;
  bool invalidated = false;
};

struct Stream {
  int device;
  int number;
  double free_at = 0;
  std::deque<double> pending;  // when each piece ends that had not ended at the last launch
  Graph *capture = nullptr;
};

cudaError_t start_driver();
// Sets the thread's last error, and returns it.
cudaError_t fail(cudaError_t error);

extern thread_local int current_device;
const std::vector<Card> &devices();  // in CUDA's order
bool computes_values();

Stream &stream_of(cudaStream_t handle);
Stream &new_stream(int device);
double device_free_at();

// While a graph is being captured, a call that asks about the device or waits for it spoils the capture.
bool spoils_capture();
extern Graph *graph_being_captured;
extern thread_local cudaStreamCaptureMode capture_mode;  // a thread that has relaxed it spoils nothing

// `queued_at` is for work that counts as queued at another time than now.
void enqueue(Stream &stream, const Work &work, Call call, double queued_at = 0);
void launch_blocks(cudaStream_t handle, const char *kernel, double blocks);
void launch_product(cudaStream_t handle, double flops, bool half_precision, bool tf32);
cudaError_t wait_until(double moment, Call call);

// For the profiler: a call of the runtime that began at `called`, and the work that it queued, if any.
void trace(Call call, double called, const Stream *stream = nullptr, const Work *work = nullptr);

}  // namespace simulated
