// CUPTI: hands the real profiler a record of each launch, kernel, copy and wait.

#include <cupti.h>
#include <pthread.h>
#include <unistd.h>

#include <cstring>
#include <optional>

#include "driver.h"

using namespace simulated;

namespace {

constexpr size_t RECORD_BYTES = 256;  // more than any kind of record needs
constexpr size_t MOST_RECORDS_OF_A_CALL = 4;

struct TracedCall {
  Call call;
  double called, returned;
  uint32_t thread;
  uint64_t outer_ids[2];  // of the operator and of the annotation around it; 0 if there is none
  std::optional<Work> work;
  double work_ends;
  uint32_t device, stream;
};

bool tracing = false;
auto &traced = *new std::vector<TracedCall>;
std::mutex traced_lock;
thread_local std::vector<uint64_t> outer_ids[2];

CUpti_BuffersCallbackRequestFunc request_buffer;
CUpti_BuffersCallbackCompleteFunc complete_buffer;
CUpti_TimestampCallbackFunc profiler_ticks;

uint8_t *buffer;
size_t buffer_size, buffer_used;

// The profiler has a clock of its own, in ticks of an unknown length.
double began_seconds;
uint64_t began_ticks;

uint64_t ticks() {
  if (profiler_ticks) return profiler_ticks();
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}

void align_clocks() {
  began_ticks = ticks();
  began_seconds = now();
}

void open_buffer() {
  size_t most_records;
  if (!buffer) request_buffer(&buffer, &buffer_size, &most_records);
}

void hand_buffer_over() {
  if (buffer) complete_buffer(nullptr, 0, buffer, buffer_size, buffer_used);
  buffer = nullptr;
  buffer_used = 0;
}

template <class Record>
Record &add_record(CUpti_ActivityKind kind, uint32_t correlation) {
  static_assert(sizeof(Record) <= RECORD_BYTES);
  auto *record = static_cast<Record *>(memset(buffer + buffer_used, 0, RECORD_BYTES));
  buffer_used += RECORD_BYTES;
  record->kind = kind;
  record->correlationId = correlation;
  return *record;
}

void add_records(const TracedCall &call, double ticks_per_second) {
  static uint32_t correlation = 0;
  correlation++;
  auto in_ticks = [&](double moment) { return began_ticks + int64_t((moment - began_seconds) * ticks_per_second); };
  auto place = [&](auto &record) {
    record.start = in_ticks(call.work_ends - call.work->seconds);
    record.end = in_ticks(call.work_ends);
    record.deviceId = call.device;
    record.streamId = call.stream;
  };

  for (int level = 0; level < 2; level++) {
    if (!call.outer_ids[level]) continue;
    auto &link = add_record<CUpti_ActivityExternalCorrelation>(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, correlation);
    link.externalKind = CUpti_ExternalCorrelationKind(CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0 + level);
    link.externalId = call.outer_ids[level];
  }

  auto &api = add_record<CUpti_ActivityAPI>(CUPTI_ACTIVITY_KIND_RUNTIME, correlation);
  api.cbid = static_cast<CUpti_CallbackId>(call.call);
  api.start = in_ticks(call.called);
  api.end = in_ticks(call.returned);
  api.processId = getpid();
  api.threadId = call.thread;

  if (call.work && call.work->kernel) {
    auto &kernel = add_record<CUpti_ActivityKernel10>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, correlation);
    place(kernel);
    kernel.name = call.work->kernel;
    kernel.gridX = kernel.gridY = kernel.gridZ = kernel.blockY = kernel.blockZ = 1;
    kernel.blockX = 128;
  } else if (call.work) {
    auto &copy = add_record<CUpti_ActivityMemcpy6>(CUPTI_ACTIVITY_KIND_MEMCPY, correlation);
    place(copy);
    const auto host = call.work->pageable ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
    copy.bytes = call.work->bytes;
    copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
    copy.srcKind = copy.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    if (call.work->direction == cudaMemcpyHostToDevice) {
      copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
      copy.srcKind = host;
    } else if (call.work->direction == cudaMemcpyDeviceToHost) {
      copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
      copy.dstKind = host;
    }
  }
}

std::vector<uint64_t> &ids_of(CUpti_ExternalCorrelationKind kind) {
  return outer_ids[kind != CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0];
}

}  // namespace

void simulated::trace(Call call, double called, const Stream *stream, const Work *work) {
  if (!tracing) return;
  TracedCall entry{call, called, now(), static_cast<uint32_t>(pthread_self())};
  for (int level = 0; level < 2; level++) {
    entry.outer_ids[level] = outer_ids[level].empty() ? 0 : outer_ids[level].back();
  }
  if (work) {
    entry.work = *work;
    entry.work_ends = stream->free_at;
    entry.device = stream->device;
    entry.stream = stream->number;
  }
  std::lock_guard held(traced_lock);
  open_buffer();  // the profiler asks for the records only if it has given a buffer out
  traced.push_back(entry);
}

EXPORT CUptiResult cuptiActivityFlushAll(uint32_t) {
  std::lock_guard held(traced_lock);
  const double ticks_per_second = (ticks() - began_ticks) / (now() - began_seconds);
  for (const TracedCall &call : traced) {
    if (buffer_used + MOST_RECORDS_OF_A_CALL * RECORD_BYTES > buffer_size) hand_buffer_over();
    open_buffer();
    add_records(call, ticks_per_second);
  }
  hand_buffer_over();
  traced.clear();
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t size, CUpti_Activity **record) {
  uint8_t *next = *record ? reinterpret_cast<uint8_t *>(*record) + RECORD_BYTES : records;
  *record = reinterpret_cast<CUpti_Activity *>(next);
  return next < records + size ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

EXPORT CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                                  CUpti_BuffersCallbackCompleteFunc complete) {
  request_buffer = request;
  complete_buffer = complete;
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc callback) {
  profiler_ticks = callback;
  align_clocks();
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityEnable(CUpti_ActivityKind) {
  tracing = true;
  align_clocks();
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityDisable(CUpti_ActivityKind) {
  tracing = false;
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped) {
  *dropped = 0;
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
  ids_of(kind).push_back(id);
  return CUPTI_SUCCESS;
}

EXPORT CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t *) {
  if (!ids_of(kind).empty()) ids_of(kind).pop_back();
  return CUPTI_SUCCESS;
}

// The profiler's other settings change nothing here.
EXPORT CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *, CUpti_CallbackFunc, void *) { return CUPTI_SUCCESS; }
EXPORT CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return CUPTI_SUCCESS; }
EXPORT CUptiResult cuptiEnableDomain(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain) { return CUPTI_SUCCESS; }
EXPORT CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId) {
  return CUPTI_SUCCESS;
}
EXPORT CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, size_t *, void *) { return CUPTI_SUCCESS; }
EXPORT CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
EXPORT CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
EXPORT CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t) { return CUPTI_SUCCESS; }
EXPORT CUptiResult cuptiFinalize() { return CUPTI_SUCCESS; }
