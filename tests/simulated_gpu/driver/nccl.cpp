// NCCL, for the ranks of one machine, which meet in shared memory.
//
// A collective starts on each device when the last of them gets to it, and the host does not wait for that.
// Unlike the real one, it does wait until the other ranks' hosts have made the call: only then are the values known.

#include "opaque_halves.h"

#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "driver.h"

using namespace simulated;

namespace {

constexpr int MOST_RANKS = 8;
constexpr size_t MOST_BYTES = 256 << 20;  // that one rank gives to one collective
constexpr double LATENCY_SECONDS = 20e-6, BYTES_PER_SECOND = 20e9;

struct Meeting {
  std::atomic<long> arrivals;
  double device_arrives_at[MOST_RANKS];
  alignas(64) char data[MOST_RANKS][MOST_BYTES];
};

size_t size_of(ncclDataType_t type) {
  switch (type) {
    case ncclInt8: case ncclUint8: return 1;
    case ncclFloat16: case ncclBfloat16: return 2;
    case ncclInt64: case ncclUint64: case ncclFloat64: return 8;
    default: return 4;
  }
}

}  // namespace

struct ncclComm {
  Meeting *meeting;
  int ranks, rank;
  long barriers = 0;
  bool in_one_process = false;  // with all the others, as for DataParallel. Their calls then come in the ranks' order

  ncclResult_t queue_alone(const char *kernel, size_t bytes, cudaStream_t handle) {
    enqueue(stream_of(handle), {LATENCY_SECONDS + bytes / BYTES_PER_SECOND, kernel}, Call::LaunchKernel);
    return ncclSuccess;
  }

  void barrier() {
    barriers++;
    meeting->arrivals++;
    while (meeting->arrivals < barriers * ranks) usleep(20);
  }

  // Shows this rank's data to all, and has `receive` read theirs.
  template <class Receive>
  ncclResult_t exchange(const char *kernel, const void *sent, size_t bytes, cudaStream_t handle, Receive receive) {
    if (bytes > MOST_BYTES) return ncclInvalidArgument;
    Stream &stream = stream_of(handle);
    const double arrives_at = meeting->device_arrives_at[rank] = std::max(stream.free_at, now());
    memcpy(meeting->data[rank], sent, bytes);
    barrier();
    const double last = *std::max_element(meeting->device_arrives_at, meeting->device_arrives_at + ranks);
    receive();
    barrier();
    enqueue(stream, {last - arrives_at + LATENCY_SECONDS + bytes / BYTES_PER_SECOND, kernel}, Call::LaunchKernel,
            arrives_at);
    return ncclSuccess;
  }

  template <class Number>
  void reduce_as(void *result, size_t count, ncclRedOp_t operation) const {
    for (size_t index = 0; index < count; index++) {
      Number total = reinterpret_cast<Number *>(meeting->data[0])[index];
      for (int other = 1; other < ranks; other++) {
        const Number value = reinterpret_cast<Number *>(meeting->data[other])[index];
        if (operation == ncclMax) total = std::max(total, value);
        else if (operation == ncclMin) total = std::min(total, value);
        else total += value;
      }
      static_cast<Number *>(result)[index] = operation == ncclAvg ? total / ranks : total;
    }
  }
};

EXPORT ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  snprintf(id->internal, sizeof id->internal, "/nccl-simulated-%d-%.6f", getpid(), now());
  return ncclSuccess;
}

EXPORT ncclResult_t ncclCommInitRankConfig(ncclComm_t *communicator, int ranks, ncclUniqueId id, int rank,
                                           ncclConfig_t *) {
  const int file = shm_open(id.internal, O_RDWR | O_CREAT, 0600);
  if (ranks > MOST_RANKS || file < 0 || ftruncate(file, sizeof(Meeting)) != 0) return ncclSystemError;
  void *memory = mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  *communicator = new ncclComm{static_cast<Meeting *>(memory), ranks, rank};
  (*communicator)->barrier();
  shm_unlink(id.internal);
  return ncclSuccess;
}

EXPORT ncclResult_t ncclCommInitAll(ncclComm_t *communicators, int ranks, const int *) {
  void *memory = mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int rank = 0; rank < ranks; rank++) {
    communicators[rank] = new ncclComm{static_cast<Meeting *>(memory), ranks, rank, 0, true};
  }
  return ncclSuccess;
}

// Only within one process, of float32, and to the first rank.
EXPORT ncclResult_t ncclReduce(const void *sent, void *result, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, int root, ncclComm_t communicator, cudaStream_t stream) {
  if (!communicator->in_one_process || type != ncclFloat32 || root != 0) return ncclInvalidArgument;
  static void *at_root;
  if (communicator->rank == 0) at_root = result;
  memcpy(communicator->meeting->data[communicator->rank], sent, count * sizeof(float));
  if (communicator->rank == communicator->ranks - 1) communicator->reduce_as<float>(at_root, count, operation);
  return communicator->queue_alone("ncclDevKernel_Reduce", count * sizeof(float), stream);
}

EXPORT ncclResult_t ncclAllReduce(const void *sent, void *result, size_t count, ncclDataType_t type,
                                  ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  auto reduce = &ncclComm::reduce_as<float>;
  if (type == ncclFloat64) reduce = &ncclComm::reduce_as<double>;
  else if (type == ncclInt64) reduce = &ncclComm::reduce_as<int64_t>;
  else if (type == ncclInt32) reduce = &ncclComm::reduce_as<int32_t>;
  else if (type == ncclUint8) reduce = &ncclComm::reduce_as<uint8_t>;
  else if (type != ncclFloat32) return ncclInvalidArgument;
  return communicator->exchange("ncclDevKernel_AllReduce", sent, count * size_of(type), stream,
                                [&] { (communicator->*reduce)(result, count, operation); });
}

EXPORT ncclResult_t ncclBroadcast(const void *sent, void *result, size_t count, ncclDataType_t type, int root,
                                  ncclComm_t communicator, cudaStream_t stream) {
  const size_t bytes = count * size_of(type);
  if (communicator->in_one_process) {
    if (root != 0) return ncclInvalidArgument;
    if (communicator->rank == 0) memcpy(communicator->meeting->data[0], sent, bytes);
    memcpy(result, communicator->meeting->data[0], bytes);
    return communicator->queue_alone("ncclDevKernel_Broadcast", bytes, stream);
  }
  return communicator->exchange("ncclDevKernel_Broadcast", sent, bytes, stream,
                                [&] { memcpy(result, communicator->meeting->data[root], bytes); });
}

EXPORT ncclResult_t ncclBcast(void *data, size_t count, ncclDataType_t type, int root, ncclComm_t communicator,
                              cudaStream_t stream) {
  return ncclBroadcast(data, data, count, type, root, communicator, stream);
}

EXPORT ncclResult_t ncclAllGather(const void *sent, void *result, size_t count, ncclDataType_t type,
                                  ncclComm_t communicator, cudaStream_t stream) {
  const size_t bytes = count * size_of(type);
  return communicator->exchange("ncclDevKernel_AllGather", sent, bytes, stream, [&] {
    for (int rank = 0; rank < communicator->ranks; rank++) {
      memcpy(static_cast<char *>(result) + rank * bytes, communicator->meeting->data[rank], bytes);
    }
  });
}

EXPORT ncclResult_t ncclCommCount(ncclComm_t communicator, int *ranks) {
  *ranks = communicator->ranks;
  return ncclSuccess;
}

EXPORT ncclResult_t ncclCommUserRank(ncclComm_t communicator, int *rank) {
  *rank = communicator->rank;
  return ncclSuccess;
}

EXPORT ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *error) { return *error = ncclSuccess; }
EXPORT ncclResult_t ncclGroupStart() { return ncclSuccess; }
EXPORT ncclResult_t ncclGroupEnd() { return ncclSuccess; }
EXPORT ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
EXPORT ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }
EXPORT ncclResult_t ncclCommAbort(ncclComm_t) { return ncclSuccess; }
