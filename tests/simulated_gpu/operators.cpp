// The part of the simulation that sits in torch's dispatcher. The driver loads it when CUDA starts.
//
// It turns off cuDNN and fused attention, which are not simulated. With SIMULATED_GPU_VALUES=1 it also runs each CUDA
// operator as its CPU twin, which can be done in place, since a simulated device's memory is the host's.

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Copy.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <regex>

#include "driver/driver.h"

namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;

constexpr double ELEMENTS_PER_BLOCK = 1024;

const std::regex PRODUCTS("aten::(add|b|badd)?b?mm");
const std::regex WAITS_FOR_THE_DEVICE("aten::(nonzero|masked_select|_?unique.*|equal)");
// These only handle memory, so torch's own CUDA code for them runs.
const std::regex NEEDS_NO_TWIN(
    "aten::(empty.*|resize_|set_|is_set_to|_local_scalar_dense|record_stream|.*pin.*|_fused_sdp_choice|"
    "_efficientzerotensor)");

// The same memory as a CPU tensor. An empty one may be an `out=` that has yet to get its size.
Tensor on_host(const Tensor &tensor) {
  const auto options = tensor.options().device(at::kCPU);
  if (tensor.numel() == 0) return at::empty_strided(tensor.sizes(), tensor.strides(), options);
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), options);
}

template <class Change>
IValue map_tensors(const IValue &value, Change change) {
  if (value.isTensor()) return value.toTensor().defined() ? IValue(change(value.toTensor())) : value;
  if (!value.isList()) return value;
  auto list = value.toList().copy();
  for (size_t index = 0; index < list.size(); index++) list.set(index, map_tensors(list.get(index), change));
  return list;
}

// Hides the twin's work from the profiler, autograd and autocast, which have seen the operator already.
struct Unobserved {
  at::DisableRecordFunctionGuard profiler;
  at::AutoDispatchBelowADInplaceOrView autograd;
  c10::impl::ExcludeDispatchKeyGuard autocast{c10::autocast_dispatch_keyset};
};

void take_device_time(const std::string &name, const std::vector<IValue> &arguments, c10::Device device,
                      double elements) {
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream(device.index()).stream();
  if (std::regex_match(name, PRODUCTS)) {
    const size_t first_factor = name.find("add") == name.npos ? 0 : 1;
    const Tensor &left = arguments[first_factor].toTensor(), &right = arguments[first_factor + 1].toTensor();
    const bool tf32 = at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
                      at::Float32Precision::TF32;
    simulated::launch_product(stream, 2.0 * left.numel() * right.size(-1), left.element_size() == 2, tf32);
  } else {
    simulated::launch_blocks(stream, name.c_str() + strlen("aten::"), elements / ELEMENTS_PER_BLOCK);
  }
  if (std::regex_match(name, WAITS_FOR_THE_DEVICE)) cudaStreamSynchronize(stream);
}

void run_as_twin(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  Unobserved unobserved;
  const size_t first = stack->size() - op.schema().arguments().size();
  const std::vector<IValue> arguments(stack->begin() + first, stack->end());
  std::vector<std::pair<Tensor, Tensor>> twins;
  c10::Device device(at::kCUDA);
  double elements = 0;

  auto to_host = [&](const Tensor &tensor) {
    if (!tensor.is_cuda()) return tensor;
    device = tensor.device();
    elements += tensor.numel();
    return twins.emplace_back(tensor, on_host(tensor)).second;
  };
  for (size_t index = first; index < stack->size(); index++) {
    IValue &argument = (*stack)[index];
    if (argument.isDevice()) {
      device = argument.toDevice();
      argument = c10::Device(at::kCPU);
    } else {
      argument = argument.isGenerator() ? IValue() : map_tensors(argument, to_host);
    }
  }

  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);

  for (auto &[tensor, twin] : twins) {
    if (tensor.numel() == 0 && twin.numel() > 0) on_host(tensor.resize_(twin.sizes())).copy_(twin);
  }
  auto to_device = [&](const Tensor &result) {
    for (auto &[tensor, twin] : twins) {
      if (result.is_same(twin)) return tensor;
    }
    Tensor tensor = at::empty_strided(result.sizes(), result.strides(), result.options().device(device));
    if (tensor.numel() > 0) on_host(tensor).copy_(result);
    return tensor;
  };
  for (size_t index = first; index < stack->size(); index++) (*stack)[index] = map_tensors((*stack)[index], to_device);
  take_device_time(op.schema().name(), arguments, device, elements);
}

// Between a device and the host, or two devices, torch's own code copies, through the runtime.
Tensor &copy(Tensor &to, const Tensor &from, bool non_blocking) {
  if (!to.is_cuda() || to.device() != from.device()) return at::native::copy_(to, from, non_blocking);
  Unobserved unobserved;
  if (to.numel() > 0) on_host(to).copy_(on_host(from));
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream(to.device().index()).stream();
  simulated::launch_blocks(stream, "direct_copy_kernel", 2 * to.numel() / ELEMENTS_PER_BLOCK);
  return to;
}

bool has_twin(const c10::OperatorHandle &op) {
  const std::string &name = op.schema().name();
  if (name.rfind("aten::", 0) != 0 || std::regex_match(name, NEEDS_NO_TWIN)) return false;
  if (name == "aten::convolution" || name == "aten::convolution_backward") return true;
  const auto &results = op.schema().returns();
  const bool is_view = !results.empty() && results[0].alias_info() && !results[0].alias_info()->isWrite();
  return !is_view && op.hasKernelForDispatchKey(DispatchKey::CUDA) &&
         op.hasComputedKernelForDispatchKey(DispatchKey::CPU);
}

void register_twins() {
  struct Quiet : c10::WarningHandler {
    void process(const c10::Warning &) override {}  // torch warns of each kernel that is replaced
  } quiet;
  c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  auto &library = *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  for (const auto &name : c10::Dispatcher::singleton().getAllOpNames()) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (op && has_twin(*op)) {
      library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_as_twin>());
    }
  }
  library.impl("copy_", &copy);
}

struct Installer {
  Installer() {
    auto &flags = at::globalContext();
    flags.setUserEnabledCuDNN(false);
    flags.setSDPUseFlash(false);
    flags.setSDPUseMemEfficient(false);
    flags.setSDPUseCuDNN(false);
    if (simulated::computes_values()) register_twins();
  }
} installer;

}  // namespace
