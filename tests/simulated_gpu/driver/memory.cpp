// The CUDA runtime: memory and copies. A device's memory is the host's, and costs nothing until it is touched.

#include <sys/mman.h>

#include <cstring>
#include <map>

#include "driver.h"

using namespace simulated;

namespace {

constexpr int PINNED = -1;
constexpr double ALLOCATION_SECONDS = 200e-6;
constexpr double COPY_LATENCY_SECONDS = 2e-6;
constexpr double PAGEABLE_BYTES_PER_SECOND = 6e9, PINNED_BYTES_PER_SECOND = 20e9, DEVICE_BYTES_PER_SECOND = 500e9;
// With no values a large copy is left out: making it would cost the host more time than it is to take on the device.
constexpr size_t LARGEST_COPY_WITHOUT_VALUES = 1 << 16;

struct Block {
  size_t bytes;
  int device;  // or PINNED
};

auto &blocks = *new std::map<char *, Block>;
std::mutex blocks_lock;

void *allocate(size_t bytes, int device) {
  void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  std::lock_guard held(blocks_lock);
  blocks[static_cast<char *>(memory)] = {bytes, device};
  return memory;
}

void release(void *memory) {
  std::lock_guard held(blocks_lock);
  auto entry = blocks.extract(static_cast<char *>(memory));
  if (!entry) return;
  const Block block = entry.mapped();
  munmap(memory, block.bytes);
  if (block.device != PINNED) note_allocated(devices()[block.device], -static_cast<long>(block.bytes));
}

const Block *block_around(const void *pointer) {
  std::lock_guard held(blocks_lock);
  char *address = static_cast<char *>(const_cast<void *>(pointer));
  auto next = blocks.upper_bound(address);
  if (next == blocks.begin()) return nullptr;
  auto &[start, block] = *std::prev(next);
  return address < start + block.bytes ? &block : nullptr;
}

}  // namespace

EXPORT cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  REQUIRE_DRIVER();
  const Card &card = devices()[current_device];
  *total = card.memory_bytes;
  *free = card.memory_bytes - std::min(card.memory_bytes, allocated_bytes(card));
  return cudaSuccess;
}

EXPORT cudaError_t cudaMalloc(void **memory, size_t bytes) {
  size_t free, total;
  if (cudaError_t error = cudaMemGetInfo(&free, &total)) return error;
  if (bytes > free) return fail(cudaErrorMemoryAllocation);
  const double called = now();
  *memory = allocate(bytes, current_device);
  note_allocated(devices()[current_device], bytes);
  sleep_until(called + ALLOCATION_SECONDS);
  trace(Call::Malloc, called);
  return cudaSuccess;
}

EXPORT cudaError_t cudaFree(void *memory) {
  REQUIRE_DRIVER();
  release(memory);
  return wait_until(std::max(device_free_at(), now()) + ALLOCATION_SECONDS, Call::Free);
}

EXPORT cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned) {
  REQUIRE_DRIVER();
  *memory = allocate(bytes, PINNED);
  return cudaSuccess;
}

EXPORT cudaError_t cudaFreeHost(void *memory) {
  REQUIRE_DRIVER();
  release(memory);
  return cudaSuccess;
}

EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer) {
  REQUIRE_DRIVER();
  *attributes = {};
  if (const Block *block = block_around(pointer)) {
    attributes->type = block->device == PINNED ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = std::max(0, block->device);
  }
  return cudaSuccess;
}

EXPORT cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind direction,
                                   cudaStream_t handle) {
  REQUIRE_DRIVER();
  if (computes_values() || bytes <= LARGEST_COPY_WITHOUT_VALUES) {
    memmove(to, from, bytes);
  } else if (direction == cudaMemcpyDeviceToHost) {
    memset(to, 0, bytes);
  }
  const bool pageable = !block_around(to) || !block_around(from);
  double bytes_per_second = pageable ? PAGEABLE_BYTES_PER_SECOND : PINNED_BYTES_PER_SECOND;
  if (direction == cudaMemcpyDeviceToDevice) bytes_per_second = DEVICE_BYTES_PER_SECOND;
  Stream &stream = stream_of(handle);
  enqueue(stream, {COPY_LATENCY_SECONDS + bytes / bytes_per_second, nullptr, direction, bytes, pageable},
          Call::MemcpyAsync);
  // The host may use ordinary memory as soon as the call returns, so the driver has to finish a copy into it.
  if (pageable && direction == cudaMemcpyDeviceToHost) sleep_until(stream.free_at);
  return cudaSuccess;
}

EXPORT cudaError_t cudaMemcpyPeerAsync(void *to, int, const void *from, int, size_t bytes, cudaStream_t handle) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, handle);
}

EXPORT cudaError_t cudaMemsetAsync(void *memory, int value, size_t bytes, cudaStream_t) {
  REQUIRE_DRIVER();
  if (computes_values() || bytes <= LARGEST_COPY_WITHOUT_VALUES) memset(memory, value, bytes);
  return cudaSuccess;
}
