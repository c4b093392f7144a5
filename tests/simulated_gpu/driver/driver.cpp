#include "driver.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <utility>

namespace simulated {
namespace {

constexpr size_t QUEUE_DEPTH = 1024;  // beyond it a launch blocks, as on a real card
constexpr double SHORTEST_KERNEL_SECONDS = 2e-6;
constexpr double WAKE_UP_SECONDS = 10e-6;  // until the host hears that the device is done
constexpr int TF32_GAIN = 4, HALF_PRECISION_GAIN = 8;

struct State {
  pid_t owner = 0;
  bool launches_block = false;
  std::vector<Card> devices;
  std::deque<Stream> streams;  // the devices' default streams come first
  std::mutex lock;
};

State &state = *new State;  // never freed: torch calls the driver while the process exits
thread_local cudaError_t last_error = cudaSuccess;

bool is_set(const char *variable) { return getenv(variable) && atoi(getenv(variable)); }

// As the real driver: the fastest card first, and CUDA_VISIBLE_DEVICES read up to its first bad entry.
std::vector<Card> visible_devices() {
  std::vector<Card> all = cards(), visible;
  if (strcmp(getenv("CUDA_DEVICE_ORDER") ?: "", "PCI_BUS_ID") != 0) {
    std::stable_sort(all.begin(), all.end(), [](auto &a, auto &b) { return a.float32_flops > b.float32_flops; });
  }
  if (!getenv("CUDA_VISIBLE_DEVICES")) return all;
  std::istringstream entries(getenv("CUDA_VISIBLE_DEVICES"));
  for (std::string entry; std::getline(entries, entry, ',');) {
    size_t index = 0;
    while (index < all.size() && entry != std::to_string(index) && entry != all[index].uuid()) index++;
    if (index == all.size()) break;
    visible.push_back(all[index]);
  }
  return visible;
}

// A process that uses CUDA is known from outside by this name in its memory map.
void map_device_file() {
  const int file = memfd_create("/dev/nvidia-uvm", MFD_CLOEXEC);
  mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file, 0);
  close(file);
}

// The part of the simulation that sits in torch's dispatcher. It lies beside this library.
void load_operators() {
  if (!dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_NOLOAD)) return;
  if (!dlopen("libsimulated_operators.so", RTLD_NOW)) {
    fprintf(stderr, "%s\n", dlerror());
    abort();
  }
}

}  // namespace

thread_local int current_device = 0;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
Graph *graph_being_captured = nullptr;

cudaError_t start_driver() {
  if (state.owner == 0) {
    state.owner = getpid();
    state.launches_block = is_set("CUDA_LAUNCH_BLOCKING");
    state.devices = visible_devices();
    for (size_t device = 0; device < state.devices.size(); device++) new_stream(device);
    if (!state.devices.empty()) {
      map_device_file();
      load_operators();
    }
  }
  if (state.owner != getpid()) return cudaErrorInitializationError;
  return state.devices.empty() ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t fail(cudaError_t error) { return last_error = error; }

const std::vector<Card> &devices() { return state.devices; }

bool computes_values() {
  static const bool asked = is_set("SIMULATED_GPU_VALUES");
  return asked;
}

Stream &stream_of(cudaStream_t handle) {
  const bool is_default = !handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
  return is_default ? state.streams[current_device] : *reinterpret_cast<Stream *>(handle);
}

Stream &new_stream(int device) {
  std::lock_guard held(state.lock);
  return state.streams.emplace_back(Stream{device, static_cast<int>(state.streams.size()) + 7});
}

double device_free_at() {
  std::lock_guard held(state.lock);
  double latest = 0;
  for (const Stream &stream : state.streams) {
    if (stream.device == current_device) latest = std::max(latest, stream.free_at);
  }
  return latest;
}

bool spoils_capture() {
  if (!graph_being_captured || capture_mode != cudaStreamCaptureModeGlobal) return false;
  graph_being_captured->invalidated = true;
  return true;
}

void enqueue(Stream &stream, const Work &work, Call call, double queued_at) {
  if (stream.capture) return stream.capture->work.push_back(work);
  const double called = now();
  double returns_at = 0;
  {
    std::lock_guard held(state.lock);
    const double start = std::max(stream.free_at, queued_at ?: called);
    stream.free_at = start + work.seconds;
    note_busy(state.devices[stream.device], start, stream.free_at);
    while (!stream.pending.empty() && stream.pending.front() < called) stream.pending.pop_front();
    stream.pending.push_back(stream.free_at);
    if (stream.pending.size() > QUEUE_DEPTH) returns_at = stream.pending.front();
    if (state.launches_block) returns_at = stream.free_at + WAKE_UP_SECONDS;
  }
  sleep_until(returns_at);
  trace(call, called, &stream, &work);
}

void launch_blocks(cudaStream_t handle, const char *kernel, double blocks) {
  Stream &stream = stream_of(handle);
  const double seconds = SHORTEST_KERNEL_SECONDS + blocks * state.devices[stream.device].seconds_per_block;
  enqueue(stream, {seconds, kernel}, Call::LaunchKernel);
}

// The kernels have the names that cuBLAS would choose, since analysis goes by those.
void launch_product(cudaStream_t handle, double flops, bool half_precision, bool tf32) {
  Stream &stream = stream_of(handle);
  const Card &card = state.devices[stream.device];
  Work work{flops / card.float32_flops, "ampere_sgemm_128x64_nn"};
  if (card.generation < 8) {
    work.kernel = half_precision ? "turing_fp16_sgemm_fp16_128x64_nn" : "volta_sgemm_128x64_nn";
  } else if (half_precision) {
    work = {work.seconds / HALF_PRECISION_GAIN, "ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_nn"};
  } else if (tf32) {
    work = {work.seconds / TF32_GAIN, "cutlass_80_tensorop_s1688gemm_128x128_16x4_nn_align4"};
  }
  work.seconds += SHORTEST_KERNEL_SECONDS;
  enqueue(stream, work, Call::LaunchKernel);
}

cudaError_t wait_until(double moment, Call call) {
  if (spoils_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  const double called = now();
  sleep_until(std::max(moment, called) + WAKE_UP_SECONDS);
  trace(call, called);
  return cudaSuccess;
}

}  // namespace simulated

EXPORT cudaError_t cudaGetLastError() { return std::exchange(simulated::last_error, cudaSuccess); }
EXPORT cudaError_t cudaPeekAtLastError() { return simulated::last_error; }

// Two calls of the driver's own interface, by which torch asks whether CUDA has been started.
EXPORT int cuDevicePrimaryCtxGetState(int, unsigned *, int *active) {
  *active = simulated::state.owner != 0;
  return 0;
}

EXPORT int cuCtxGetCurrent(void **context) {
  *context = &simulated::state;
  return 0;
}
