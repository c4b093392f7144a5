// The CUDA runtime: streams, events and graphs. A graph takes the time of its work again, but computes no value.

#include <algorithm>
#include <utility>

#include "driver.h"

using namespace simulated;

struct CUevent_st {
  double passes_at = 0;
};

static cudaError_t has_passed(double moment) {
  if (spoils_capture()) return fail(cudaErrorStreamCaptureUnsupported);
  return now() < moment ? fail(cudaErrorNotReady) : cudaSuccess;
}

// Streams

EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  REQUIRE_DRIVER();
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t *handle, unsigned, int) {
  REQUIRE_DRIVER();
  *handle = reinterpret_cast<cudaStream_t>(&new_stream(current_device));
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamQuery(cudaStream_t handle) {
  REQUIRE_DRIVER();
  return has_passed(stream_of(handle).free_at);
}

EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  REQUIRE_DRIVER();
  return wait_until(stream_of(handle).free_at, Call::StreamSynchronize);
}

EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  REQUIRE_DRIVER();
  Stream &stream = stream_of(handle);
  stream.free_at = std::max(stream.free_at, event->passes_at);
  return cudaSuccess;
}

// Events

EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
  REQUIRE_DRIVER();
  *event = new CUevent_st;
  return cudaSuccess;
}

EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  REQUIRE_DRIVER();
  delete event;
  return cudaSuccess;
}

EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  REQUIRE_DRIVER();
  event->passes_at = std::max(stream_of(handle).free_at, now());
  return cudaSuccess;
}

EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned) {
  return cudaEventRecord(event, handle);
}

EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  REQUIRE_DRIVER();
  return has_passed(event->passes_at);
}

EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  REQUIRE_DRIVER();
  return wait_until(event->passes_at, Call::EventSynchronize);
}

EXPORT cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  REQUIRE_DRIVER();
  *ms = 1000 * (end->passes_at - start->passes_at);
  return has_passed(std::max(start->passes_at, end->passes_at));
}

// Graphs

EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
  REQUIRE_DRIVER();
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode) {
  REQUIRE_DRIVER();
  graph_being_captured = stream_of(handle).capture = new Graph;
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *graph) {
  REQUIRE_DRIVER();
  Graph *captured = std::exchange(stream_of(handle).capture, nullptr);
  graph_being_captured = nullptr;
  *graph = reinterpret_cast<cudaGraph_t>(captured);
  return captured->invalidated ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus *status) {
  REQUIRE_DRIVER();
  *status = stream_of(handle).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus *status,
                                            unsigned long long *id, cudaGraph_t *graph, const cudaGraphNode_t **,
                                            const cudaGraphEdgeData **, size_t *dependencies) {
  REQUIRE_DRIVER();
  Graph *capture = stream_of(handle).capture;
  if (id) *id = reinterpret_cast<unsigned long long>(capture);
  if (graph) *graph = reinterpret_cast<cudaGraph_t>(capture);
  if (dependencies) *dependencies = 0;
  return cudaStreamIsCapturing(handle, status);
}

EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *, size_t *count) {
  *count = reinterpret_cast<Graph *>(graph)->work.size();
  return cudaSuccess;
}

EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long) {
  *executable = reinterpret_cast<cudaGraphExec_t>(graph);
  return cudaSuccess;
}

EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  REQUIRE_DRIVER();
  Work whole{0, "graph"};
  for (const Work &work : reinterpret_cast<Graph *>(executable)->work) whole.seconds += work.seconds;
  enqueue(stream_of(handle), whole, Call::GraphLaunch);
  return cudaSuccess;
}

// A graph is never freed, so that its address can stand for its id.
EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }
